// A draft's tensors, and the file that it becomes. draft_nodes.cpp adds the nodes.
#include "onnx/builder/draft.h"

#include <algorithm>
#include <limits>

#include "onnx/builder/attributes.h"
#include "onnx/inputs.h"

namespace ingot::onnx {
namespace {

/// The first version of the format in which nodes have metadata.
constexpr std::int64_t kOldestIrVersion = 10;
constexpr std::size_t kLargestFile = std::numeric_limits<int>::max();

void check_file_size(std::size_t bytes) {
  if (bytes <= kLargestFile) return;
  fail(Code::kUnsupported, "the model would have {} bytes, and an ONNX file holds less than 2 GiB",
       bytes);
}

std::vector<Extent> extents_of(const Draft::Dimensions& shape) {
  std::vector<Extent> extents;
  for (const Builder::Dimension& dimension : shape) {
    if (const auto* name = std::get_if<std::string>(&dimension)) {
      if (name->find('\0') != std::string::npos) {
        fail(Code::kInvalidArgument, "the dimension {:?} has a NUL in it", *name);
      }
      extents.push_back({.name = *name});
    } else if (const auto size = std::get<std::int64_t>(dimension); size >= Extent::kFree) {
      extents.push_back({.size = size});
    } else {
      fail(Code::kInvalidArgument, "an axis cannot have the size {}; -1 makes it free", size);
    }
  }
  return extents;
}

proto::ValueInfoProto value_info(const std::string& name, int element,
                                 const std::vector<Extent>& shape) {
  proto::ValueInfoProto info;
  info.set_name(name);
  auto& type = *info.mutable_type()->mutable_tensor_type();
  type.set_elem_type(element);
  auto& dims = *type.mutable_shape();
  for (const Extent& extent : shape) {
    auto& dim = *dims.add_dim();
    if (extent.size != Extent::kFree) dim.set_dim_value(extent.size);
    if (!extent.name.empty()) dim.set_dim_param(extent.name);
  }
  return info;
}

/// Whether Symbols::fresh may already have handed out this name.
bool looks_fresh(const std::string& name) {
  return name.size() > 1 && name[0] == 'n' &&
         name.find_first_not_of("0123456789'", 1) == std::string::npos;
}

}  // namespace

Draft::Draft(std::int64_t opset)
    : opset_(opset), ir_version_(std::max(ir_version(opset), kOldestIrVersion)) {}

Draft::Checkpoint Draft::checkpoint() const {
  return {tensors_.size(), nodes_.size(), module_.main.nodes.size(),
          module_.main.parameters.size()};
}

void Draft::roll_back(const Checkpoint& start) {
  for (; tensors_.size() > start.tensors; tensors_.pop_back()) {
    positions_.erase(tensors_.back().name);
  }
  for (; nodes_.size() > start.nodes; nodes_.pop_back()) {
    for (const auto& name : nodes_.back().inner_names) inner_names_.erase(inner_names_.find(name));
  }
  module_.main.nodes.resize(start.primitives);
  module_.main.parameters.resize(start.parameters);
}

const Draft::Entry& Draft::tensor(const std::string& name) const {
  const auto position = positions_.find(name);
  if (position == positions_.end()) fail(Code::kInvalidArgument, "there is no tensor '{}'", name);
  return tensors_[position->second];
}

bool Draft::is_taken(const std::string& name) const {
  return positions_.contains(name) || inner_names_.contains(name);
}

void Draft::check_new(const std::string& name) const {
  if (name.find('\0') != std::string::npos) {
    fail(Code::kInvalidArgument, "the name {:?} has a NUL in it", name);
  }
  if (is_taken(name)) fail(Code::kInvalidArgument, "there is already a tensor '{}'", name);
}

std::string Draft::make_up(std::string_view stem) const {
  std::string name = fmt::format("{}_{}", stem, tensors_.size());
  while (is_taken(name) || is_taken(name + "_0")) name += '_';
  return name;
}

void Draft::define(Entry entry) {
  check_new(entry.name);
  if (entry.value != nullptr) {
    entry.type = {static_cast<int>(entry.value->dtype), entry.value->shape};
  }
  positions_.emplace(entry.name, tensors_.size());
  tensors_.push_back(std::move(entry));
}

std::string Draft::add_input(const std::string& name, DType dtype, const Dimensions& shape) {
  const std::vector<Extent> extents = extents_of(shape);
  std::vector<Extent> symbols = extents;
  for (Extent& extent : symbols) {
    if (looks_fresh(extent.name)) extent.name += '\'';
  }
  std::string chosen = name.empty() ? make_up("input") : name;
  const GraphDef graph{.inputs = {{chosen, dtype, symbols}}};
  graph::Value* value = bind_inputs(graph, {}, module_, primitives_).at(chosen).value;
  define({.name = chosen, .value = value});
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    if (!extents[axis].name.empty()) dimension_names_[value->shape[axis]] = extents[axis].name;
  }
  inputs_.push_back(value_info(chosen, static_cast<int>(dtype), extents));
  return chosen;
}

std::string Draft::add_weight(const std::string& name, const Tensor& value) {
  check_file_size(weight_bytes_ + value.byte_size());
  Tensor copy(value.dtype(), value.shape());
  std::copy_n(value.data(), value.byte_size(), copy.data());
  std::string chosen = name.empty() ? make_up("weight") : name;
  define({.name = chosen, .value = primitives_.constant(copy)});
  weights_.emplace_back(chosen, std::move(copy));
  weight_bytes_ += value.byte_size();
  return chosen;
}

proto::ValueInfoProto Draft::describe_tensor(const Entry& entry) const {
  if (entry.type.element == 0 || !entry.type.shape) {
    fail(Code::kInvalidArgument,
         "an output must have a known {0}, and the builder cannot tell that of '{1}'. Declare it "
         "with output(), and give its {0}",
         entry.type.shape ? "dtype" : (entry.type.element == 0 ? "dtype and shape" : "shape"),
         entry.name);
  }
  std::vector<Extent> extents;
  for (const graph::Dim& dim : *entry.type.shape) {
    const auto named = dimension_names_.find(dim);
    extents.push_back({dim.constant().value_or(Extent::kFree),
                       named == dimension_names_.end() ? "" : named->second});
  }
  return value_info(entry.name, entry.type.element, extents);
}

void Draft::declare_output(const std::string& name, std::optional<DType> dtype,
                           const std::optional<Dimensions>& shape) {
  Entry entry = tensor(name);
  if (output_names_.contains(name)) fail(Code::kInvalidArgument, "it is already an output");
  PartialType& type = entry.type;
  if (dtype) {
    if (type.element != 0 && type.element != static_cast<int>(*dtype)) {
      fail(Code::kInvalidArgument, "it is {}, not {}", element_name(type.element), name_of(*dtype));
    }
    type.element = static_cast<int>(*dtype);
  }
  if (shape && type.element != 0) {
    const std::vector<Extent> extents = extents_of(*shape);
    const auto fits = [](const graph::Dim& known, const Extent& given) {
      return given.size == Extent::kFree || known.constant().value_or(given.size) == given.size;
    };
    if (type.shape && !std::ranges::equal(*type.shape, extents, fits)) {
      fail(Code::kInvalidArgument, "it has the shape {}, not {}", graph::to_string(*type.shape),
           to_string(extents));
    }
    outputs_.push_back(value_info(name, type.element, extents));
  } else {
    outputs_.push_back(describe_tensor(entry));
  }
  output_names_.insert(name);
}

std::vector<proto::ValueInfoProto> Draft::implied_outputs() const {
  if (tensors_.empty()) fail(Code::kInvalidArgument, "the model is empty");
  std::set<std::string_view> unused;
  for (const DraftNode& node : nodes_) {
    for (const std::string& name : node.uses) unused.erase(name);
    unused.insert(node.message.output().begin(), node.message.output().end());
  }
  std::vector<proto::ValueInfoProto> outputs;
  for (const Entry& entry : tensors_) {
    if (entry.is_loss || unused.contains(entry.name) || nodes_.empty()) {
      outputs.push_back(describe_tensor(entry));
    }
  }
  return outputs;
}

std::vector<std::byte> Draft::serialize() const {
  proto::ModelProto model;
  model.set_ir_version(ir_version_);
  model.set_producer_name("ingot");
  proto::GraphProto& graph = *model.mutable_graph();
  graph.set_name("main");
  for (const auto& input : inputs_) *graph.add_input() = input;
  for (const auto& output : outputs_.empty() ? implied_outputs() : outputs_) {
    *graph.add_output() = output;
  }
  for (const auto& [name, value] : weights_) {
    proto::TensorProto& initializer = *graph.add_initializer();
    initializer.set_name(name);
    write_tensor(value, initializer);
  }
  std::set<std::string> domains = {""};
  for (const DraftNode& node : nodes_) {
    *graph.add_node() = node.message;
    domains.insert(node.domains.begin(), node.domains.end());
  }
  for (const std::string& domain : domains) {
    auto& opset = *model.add_opset_import();
    opset.set_domain(domain);
    opset.set_version(domain.empty() ? opset_ : kMlOpset);
  }
  const std::size_t size = model.ByteSizeLong();
  check_file_size(size);
  std::vector<std::byte> bytes(size);
  model.SerializeWithCachedSizesToArray(reinterpret_cast<std::uint8_t*>(bytes.data()));
  return bytes;
}

}  // namespace ingot::onnx
