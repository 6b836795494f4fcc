// Changes a model as a message. Flipped bytes rarely get past the parser, let alone to an operator.
#include <algorithm>
#include <array>
#include <cstring>
#include <limits>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "ingot/dtype.h"
#include "ingot_onnx.pb.h"
#include "onnx/registry.h"

// Weak, since the build that only replays cases has no libFuzzer, and never mutates.
extern "C" [[gnu::weak]] std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size,
                                                      std::size_t max_size);

namespace ingot::onnx {
namespace {

using google::protobuf::RepeatedPtrField;
using proto::AttributeProto;
using proto::GraphProto;
using proto::ModelProto;
using proto::NodeProto;
using proto::TensorProto;
using proto::ValueInfoProto;

constexpr std::int64_t kMostElements = 512;

/// By operator, attributes that it had in the models met so far.
std::map<std::string, std::vector<AttributeProto>>& attributes_seen() {
  static std::map<std::string, std::vector<AttributeProto>> seen;
  return seen;
}

/// All that a model holds, at any depth.
struct Parts {
  explicit Parts(ModelProto& model) {
    add(*model.mutable_graph());
    for (auto& function : *model.mutable_functions()) add(*function.mutable_node());
  }

  void add(GraphProto& graph) {
    graphs.push_back(&graph);
    for (auto& input : *graph.mutable_input()) {
      names.push_back(input.name());
      if (&graph == graphs.front()) inputs.push_back(input.mutable_type()->mutable_tensor_type());
    }
    for (auto& tensor : *graph.mutable_initializer()) {
      names.push_back(tensor.name());
      tensors.push_back(&tensor);
    }
    for (auto& sparse : *graph.mutable_sparse_initializer()) {
      tensors.insert(tensors.end(), {sparse.mutable_values(), sparse.mutable_indices()});
    }
    add(*graph.mutable_node());
  }

  void add(RepeatedPtrField<NodeProto>& list) {
    for (NodeProto& node : list) {
      nodes.push_back(&node);
      names.insert(names.end(), node.output().begin(), node.output().end());
      for (AttributeProto& attribute : *node.mutable_attribute()) {
        attributes.push_back(&attribute);
        if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
        if (attribute.has_g()) add(*attribute.mutable_g());
      }
    }
  }

  std::vector<GraphProto*> graphs;
  std::vector<NodeProto*> nodes;
  std::vector<AttributeProto*> attributes;
  std::vector<TensorProto*> tensors;
  std::vector<proto::TypeProto::Tensor*> inputs;
  std::vector<std::string> names = {""};
};

/// Makes one change to a model.
class Mutator {
 public:
  Mutator(ModelProto& model, unsigned seed) : model_(model), parts_(model), random_(seed) {}

  void mutate() {
    remember_attributes();
    static constexpr auto kChanges = std::to_array(
        {&Mutator::change_attribute, &Mutator::change_attribute, &Mutator::change_attribute,
         &Mutator::add_attribute, &Mutator::change_node, &Mutator::change_input,
         &Mutator::change_input, &Mutator::replace_extent, &Mutator::change_tensor,
         &Mutator::change_tensor, &Mutator::fix_input, &Mutator::change_graph});
    while (!(this->*pick(kChanges))()) {
    }
  }

  /// Appends the graph of `other`, which reads some of this model's values for its inputs.
  void graft(ModelProto& other) {
    const std::string suffix = std::to_string(below(100));
    GraphProto& graph = *pick(parts_.graphs);
    std::map<std::string, std::string> wired = {{"", ""}};
    const auto rename = [&](std::string* name) {
      *name = wired.try_emplace(*name, *name + suffix).first->second;
    };
    const Parts added(other);
    for (auto& input : *other.mutable_graph()->mutable_input()) {
      if (graph.output_size() > 0 && (wired.size() == 1 || one_in(4))) {
        wired[input.name()] = one_in(3) ? pick(parts_.names) : pick(graph.output()).name();
      } else {
        rename(input.mutable_name());
        *model_.mutable_graph()->add_input() = input;
      }
    }
    for (GraphProto* each : added.graphs) {
      for (auto& tensor : *each->mutable_initializer()) rename(tensor.mutable_name());
      for (auto& output : *each->mutable_output()) rename(output.mutable_name());
      for (auto& node : *each->mutable_node()) {
        for (auto& name : *node.mutable_input()) rename(&name);
        for (auto& name : *node.mutable_output()) rename(&name);
      }
      if (each == added.graphs.front()) continue;
      for (auto& input : *each->mutable_input()) rename(input.mutable_name());
    }
    graph.mutable_node()->MergeFrom(other.graph().node());
    graph.mutable_initializer()->MergeFrom(other.graph().initializer());
    if (graph.output_size() > 0 && other.graph().output_size() > 0) {
      pick(*graph.mutable_output()) = pick(other.graph().output());
    }
    model_.mutable_functions()->MergeFrom(other.functions());
    model_.mutable_opset_import()->MergeFrom(other.opset_import());
  }

 private:
  int below(std::size_t count) { return static_cast<int>(random_() % count); }
  bool one_in(int count) { return below(count) == 0; }

  template <typename List>
  auto pick(List& list) -> decltype(list[0]) {
    return list[below(list.size())];
  }

  /// Small, or beside a power of two where sizes are cut off or overflow.
  std::int64_t integer() {
    if (!one_in(3)) return one_in(4) ? below(24) - 6 : below(5);
    static constexpr std::array kPowers = {6, 8, 16, 20, 24, 30, 31, 32, 40, 62, 63, 63};
    const std::uint64_t value = (std::uint64_t{1} << pick(kPowers)) + below(3) - 1;
    return static_cast<std::int64_t>(one_in(4) ? -value : value);
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    static constexpr std::array kOdd = {
        0.5F, 1e-10F, 1e30F, Limits::denorm_min(), Limits::infinity(), Limits::quiet_NaN()};
    if (one_in(2)) return static_cast<float>(integer());
    return one_in(4) ? -pick(kOdd) : pick(kOdd);
  }

  int element_type() {
    return one_in(2) ? pick(kCommonTypes) : below(TensorProto::DataType_MAX + 2);
  }

  void change_text(std::string& text) {
    const std::size_t size = text.size();
    text.resize(size + 8);
    text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
  }

  /// Removes, adds or changes an element, or now and then all of them.
  template <typename List, typename Change>
  void change_list(List& list, const Change& change) {
    if (list.empty() || one_in(5)) {
      change(*list.Add());
      list.SwapElements(below(list.size()), list.size() - 1);
    } else if (one_in(5)) {
      list.erase(list.begin() + below(list.size()), list.end());
    } else if (one_in(8)) {
      list.erase(list.begin() + below(list.size()));
    } else if (one_in(5)) {
      change(list[0]);
      std::fill(list.begin() + 1, list.end(), list[0]);
    } else {
      change(pick(list));
    }
  }

  void remember_attributes() {
    for (const NodeProto* node : parts_.nodes) {
      if (node->attribute().empty() || find_operator(node->domain(), node->op_type()) == nullptr) {
        continue;
      }
      auto& seen = attributes_seen()[node->op_type()];
      const AttributeProto& attribute = pick(node->attribute());
      if (seen.size() < 64) {
        seen.push_back(attribute);
      } else {
        pick(seen) = attribute;
      }
    }
  }

  // Each of these returns false if the model has nothing for it to change.

  bool change_attribute() {
    if (parts_.attributes.empty()) return false;
    AttributeProto& attribute = *pick(parts_.attributes);
    switch (attribute.type()) {
      case AttributeProto::INT:
        attribute.set_i(one_in(8) ? element_type() : integer());
        return true;
      case AttributeProto::FLOAT:
        attribute.set_f(real());
        return true;
      case AttributeProto::STRING:
        change_text(*attribute.mutable_s());
        return true;
      case AttributeProto::INTS:
        change_list(*attribute.mutable_ints(), [&](std::int64_t& each) { each = integer(); });
        return true;
      case AttributeProto::FLOATS:
        change_list(*attribute.mutable_floats(), [&](float& each) { each = real(); });
        return true;
      case AttributeProto::STRINGS:
        change_list(*attribute.mutable_strings(), [&](std::string& each) { change_text(each); });
        return true;
      default:
        return false;
    }
  }

  bool add_attribute() {
    if (parts_.nodes.empty()) return false;
    NodeProto& node = *pick(parts_.nodes);
    const auto seen = attributes_seen().find(node.op_type());
    if (seen == attributes_seen().end()) return false;
    const AttributeProto& added = pick(seen->second);
    auto& list = *node.mutable_attribute();
    const auto same = std::ranges::find(list, added.name(), &AttributeProto::name);
    if (same == list.end()) {
      *list.Add() = added;
    } else if (one_in(2)) {
      *same = added;
    } else {
      list.erase(same);
    }
    return true;
  }

  bool change_node() {
    if (parts_.nodes.empty()) return false;
    NodeProto& node = *pick(parts_.nodes);
    if (one_in(4)) {
      const std::span all = families();
      const auto* own = &pick(all);
      for (const Family& family : all) {
        if (std::ranges::count(family.operators(), node.op_type(), &Operator::name) > 0 &&
            !one_in(4)) {
          own = &family;
        }
      }
      const Operators operators = own->operators();
      node.set_domain(std::string(own->domain));
      node.set_op_type(std::string(pick(operators).name));
    } else if (one_in(4)) {
      const std::string name = "o" + std::to_string(below(1000));
      change_list(*node.mutable_output(), [&](std::string& each) { each = name; });
      model_.mutable_graph()->add_output()->set_name(name);
    } else {
      change_list(*node.mutable_input(), [&](std::string& each) { each = pick(parts_.names); });
    }
    return true;
  }

  void change_extent(proto::TensorShapeProto::Dimension& dim) {
    if (one_in(3)) {
      dim.set_dim_param(std::string(1, static_cast<char>('a' + below(3))));
    } else {
      dim.set_dim_value(integer());
    }
  }

  bool change_input() {
    if (parts_.inputs.empty()) return false;
    auto& input = *pick(parts_.inputs);
    if (!one_in(4)) {
      change_list(*input.mutable_shape()->mutable_dim(), [&](auto& dim) { change_extent(dim); });
      return true;
    }
    const int before = input.elem_type();
    input.set_elem_type(element_type());
    if (one_in(3)) return true;
    for (auto* other : parts_.inputs) {
      if (other->elem_type() == before) other->set_elem_type(input.elem_type());
    }
    return true;
  }

  /// Changes one extent wherever it occurs, so that the inputs still fit one another.
  bool replace_extent() {
    if (parts_.inputs.empty()) return false;
    const auto& dims = pick(parts_.inputs)->shape().dim();
    if (dims.empty()) return false;
    const auto before = pick(dims);
    auto after = before;
    change_extent(after);
    for (auto* input : parts_.inputs) {
      for (auto& dim : *input->mutable_shape()->mutable_dim()) {
        if (dim.dim_value() == before.dim_value() && dim.dim_param() == before.dim_param()) {
          dim = after;
        }
      }
    }
    return true;
  }

  /// The bytes of an element; one for the narrow types, which so are right only at 8 bits.
  static std::size_t element_size(const TensorProto& tensor) {
    const auto dtype = dtype_from_number(tensor.data_type());
    return dtype && dtype != DType::kBytes ? size_of(*dtype) : 1;
  }

  void set_element(TensorProto& tensor, std::size_t index) {
    const std::size_t size = element_size(tensor);
    const std::int64_t whole = integer();
    const float single = real();
    const double wide = single;
    const void* source = &whole;
    if (tensor.data_type() == TensorProto::FLOAT) source = &single;
    if (tensor.data_type() == TensorProto::DOUBLE) source = &wide;
    std::memcpy(tensor.mutable_raw_data()->data() + index * size, source, size);
  }

  /// Gives a tensor as many elements as its shape asks for, unless those are too many.
  void fill(TensorProto& tensor) {
    std::int64_t count = 1;
    for (const std::int64_t dim : tensor.dims()) {
      count = std::min(count * std::clamp<std::int64_t>(dim, 0, kMostElements), kMostElements);
    }
    if (tensor.data_type() == TensorProto::STRING) {
      while (tensor.string_data_size() > count) tensor.mutable_string_data()->RemoveLast();
      while (tensor.string_data_size() < count) tensor.add_string_data(std::to_string(below(9)));
      return;
    }
    const std::size_t kept = tensor.raw_data().size() / element_size(tensor);
    tensor.mutable_raw_data()->resize(count * element_size(tensor));
    for (std::size_t i = kept; i < count; ++i) set_element(tensor, i);
  }

  bool change_tensor() {
    if (parts_.tensors.empty()) return false;
    TensorProto& tensor = *pick(parts_.tensors);
    const std::size_t count = tensor.raw_data().size() / element_size(tensor);
    if (count > 0 && !one_in(3)) {
      set_element(tensor, below(count));
    } else if (tensor.string_data_size() > 0 && !one_in(3)) {
      change_text(pick(*tensor.mutable_string_data()));
    } else {
      if (one_in(4)) {
        tensor.set_data_type(element_type());
      } else {
        change_list(*tensor.mutable_dims(), [&](std::int64_t& dim) { dim = integer(); });
      }
      fill(tensor);
    }
    return true;
  }

  /// Turns an input into a constant, which operators read and the builder folds.
  bool fix_input() {
    GraphProto& graph = *model_.mutable_graph();
    if (graph.input().empty()) return false;
    const auto input = graph.input().begin() + below(graph.input_size());
    TensorProto& tensor = *graph.add_initializer();
    tensor.set_name(input->name());
    tensor.set_data_type(input->type().tensor_type().elem_type());
    for (const auto& dim : input->type().tensor_type().shape().dim()) {
      tensor.add_dims(dim.has_dim_value() ? dim.dim_value() : below(3));
    }
    fill(tensor);
    graph.mutable_input()->erase(input);
    return true;
  }

  bool change_graph() {
    GraphProto& graph = *pick(parts_.graphs);
    const auto rename = [&](ValueInfoProto& each) { each.set_name(pick(parts_.names)); };
    if (one_in(2) && model_.opset_import_size() > 0) {
      pick(*model_.mutable_opset_import()).set_version(one_in(4) ? below(6) : 7 + below(23));
    } else if (one_in(3) && graph.initializer_size() > 0) {
      const auto tensor = graph.initializer().begin() + below(graph.initializer_size());
      ValueInfoProto& input = *model_.mutable_graph()->add_input();
      input.set_name(tensor->name());
      auto& type = *input.mutable_type()->mutable_tensor_type();
      type.set_elem_type(tensor->data_type());
      auto& shape = *type.mutable_shape();
      for (const std::int64_t dim : tensor->dims()) shape.add_dim()->set_dim_value(dim);
      graph.mutable_initializer()->erase(tensor);
    } else if (one_in(2) && graph.sparse_initializer_size() > 0) {
      change_list(*pick(*graph.mutable_sparse_initializer()).mutable_dims(),
                  [&](std::int64_t& dim) { dim = integer(); });
    } else {
      change_list(one_in(4) ? *graph.mutable_input() : *graph.mutable_output(), rename);
    }
    return true;
  }

  static constexpr std::array kCommonTypes = {TensorProto::FLOAT, TensorProto::INT64,
                                              TensorProto::INT32, TensorProto::BOOL,
                                              TensorProto::UINT8, TensorProto::FLOAT16};

  ModelProto& model_;
  Parts parts_;
  std::mt19937 random_;
};

/// 0 if it does not fit.
std::size_t write(const ModelProto& model, std::uint8_t* data, std::size_t max_size) {
  const std::size_t size = model.ByteSizeLong();
  return size <= max_size && model.SerializeToArray(data, static_cast<int>(size)) ? size : 0;
}

}  // namespace
}  // namespace ingot::onnx

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t max_size, unsigned seed) {
  using namespace ingot::onnx;
  ModelProto model;
  if (seed % 16 != 0 && model.ParseFromArray(data, static_cast<int>(size))) {
    Mutator(model, seed).mutate();
    if (const std::size_t written = write(model, data, max_size)) return written;
  }
  return LLVMFuzzerMutate(data, size, max_size);
}

extern "C" std::size_t LLVMFuzzerCustomCrossOver(const std::uint8_t* first, std::size_t first_size,
                                                 const std::uint8_t* second,
                                                 std::size_t second_size, std::uint8_t* out,
                                                 std::size_t max_size, unsigned seed) {
  using namespace ingot::onnx;
  // libFuzzer crosses as often as it mutates, and large models are slow.
  if (seed % 8 != 0) return 0;
  ModelProto model;
  ModelProto other;
  if (!model.ParseFromArray(first, static_cast<int>(first_size)) ||
      !other.ParseFromArray(second, static_cast<int>(second_size))) {
    return 0;
  }
  Mutator(model, seed).graft(other);
  return write(model, out, max_size);
}
