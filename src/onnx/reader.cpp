#include "onnx/reader.h"

#include <array>
#include <charconv>
#include <fstream>
#include <functional>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "ingot_onnx.pb.h"
#include "onnx/not_a_model.h"
#include "onnx/tensor_reader.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;
using google::protobuf::RepeatedPtrField;

// A sparse tensor is made dense, and may declare any shape.
constexpr std::int64_t kSparseGrowth = 1000;
constexpr std::int64_t kSparseSlackGiB = 1;

double element_count(const google::protobuf::RepeatedField<std::int64_t>& dims) {
  return std::accumulate(dims.begin(), dims.end(), 1.0, std::multiplies<double>());
}

/// Moves the contents of protobuf's messages into the structs of model.h.
class Converter {
 public:
  explicit Converter(const fs::path& origin) : origin_(&origin) {}

  ModelDef model(proto::ModelProto& message) {
    ModelDef model{.opsets = opsets(message.opset_import()),
                   .graph = graph(*message.mutable_graph())};
    for (auto& entry : *message.mutable_functions()) model.functions.push_back(function(entry));
    return model;
  }

  GraphDef graph(proto::GraphProto& message) {
    GraphDef graph{.nodes = nodes(*message.mutable_node())};
    for (const auto& entry : message.input()) graph.inputs.push_back(input(entry));
    for (const auto& entry : message.output()) graph.outputs.push_back(name(entry.name()));
    for (auto& entry : *message.mutable_initializer()) {
      Initializer& initializer = graph.initializers.emplace_back();
      initializer.name = name(entry.name());
      initializer.value = take_tensor(entry, *origin_);
    }
    for (auto& entry : *message.mutable_sparse_initializer()) {
      Initializer& initializer = graph.initializers.emplace_back();
      initializer.name = name(entry.values().name());
      check_dense_size(entry);
      initializer.value = take_tensor(entry, *origin_);
    }
    return graph;
  }

 private:
  [[noreturn]] void fail_damaged(const std::string& symptom) const {
    fail(Code::kInvalidArgument, "{} is damaged: {}", describe_model(*origin_), symptom);
  }

  /// Names end up in C strings, which a NUL would cut short.
  [[nodiscard]] std::string name(const std::string& text) const {
    if (text.find('\0') != std::string::npos) {
      fail_damaged(fmt::format("the name {:?} has a NUL in it", text));
    }
    return text;
  }

  [[nodiscard]] std::vector<std::string> names(const RepeatedPtrField<std::string>& texts) const {
    std::vector<std::string> result;
    for (const std::string& text : texts) result.push_back(name(text));
    return result;
  }

  [[nodiscard]] std::string domain(const std::string& text) const {
    return text == "ai.onnx" ? "" : name(text);
  }

  [[nodiscard]] Opsets opsets(const RepeatedPtrField<proto::OperatorSetIdProto>& imports) const {
    Opsets result;
    for (const auto& entry : imports) {
      // ONNX binds a node to the highest version that is imported.
      std::int64_t& version = result[domain(entry.domain())];
      version = std::max(version, entry.version());
    }
    return result;
  }

  [[nodiscard]] InputDef input(const proto::ValueInfoProto& message) const {
    InputDef input{.name = name(message.name()), .dtype = Unsupported{"not a dense tensor"}};
    if (!message.type().has_tensor_type()) return input;
    const auto& type = message.type().tensor_type();
    if (const auto dtype = dtype_from_number(type.elem_type())) {
      input.dtype = *dtype;
    } else {
      input.dtype = Unsupported{"a tensor of type " + element_type_name(type.elem_type())};
    }
    if (!type.has_shape()) return input;
    input.shape.emplace();
    for (const auto& dim : type.shape().dim()) {
      const bool fixed = dim.has_dim_value() && dim.dim_value() >= 0;
      input.shape->push_back({fixed ? dim.dim_value() : Extent::kFree, name(dim.dim_param())});
    }
    return input;
  }

  void check_dense_size(const proto::SparseTensorProto& message) {
    const auto dtype = dtype_from_number(message.values().data_type());
    const double excess =
        element_count(message.dims()) - kSparseGrowth * element_count(message.values().dims());
    if (dtype && excess > 0) sparse_excess_ += excess * static_cast<double>(size_of(*dtype));
    if (sparse_excess_ <= kSparseSlackGiB << 30) return;
    fail(Code::kUnsupported,
         "the sparse tensor {:?} of shape [{}] is too large to make dense: the limit for all of a "
         "model's is {} GiB, plus {} times their values",
         message.values().name(), fmt::join(message.dims(), ", "), kSparseSlackGiB, kSparseGrowth);
  }

  template <typename Message>
  Attribute tensor_attribute(Message& message) {
    return std::visit([](auto value) { return Attribute(std::move(value)); },
                      take_tensor(message, *origin_));
  }

  Attribute attribute(proto::AttributeProto& message) {
    if (!message.ref_attr_name().empty()) return AttributeReference{name(message.ref_attr_name())};
    switch (message.type()) {
      case proto::AttributeProto::INT:
        return message.i();
      case proto::AttributeProto::FLOAT:
        return message.f();
      case proto::AttributeProto::STRING:
        return message.s();
      case proto::AttributeProto::TENSOR:
        return tensor_attribute(*message.mutable_t());
      case proto::AttributeProto::SPARSE_TENSOR:
        check_dense_size(message.sparse_tensor());
        return tensor_attribute(*message.mutable_sparse_tensor());
      case proto::AttributeProto::GRAPH:
        return std::make_shared<const GraphDef>(graph(*message.mutable_g()));
      case proto::AttributeProto::INTS:
        return std::vector(message.ints().begin(), message.ints().end());
      case proto::AttributeProto::FLOATS:
        return std::vector(message.floats().begin(), message.floats().end());
      case proto::AttributeProto::STRINGS:
        return std::vector(message.strings().begin(), message.strings().end());
      case proto::AttributeProto::UNDEFINED:
        fail_damaged(fmt::format("attribute {:?} has no type", message.name()));
      default:
        return Unsupported{"of type " + proto::AttributeProto::AttributeType_Name(message.type())};
    }
  }

  Attributes attributes(RepeatedPtrField<proto::AttributeProto>& messages) {
    Attributes result;
    for (auto& message : messages) {
      if (!result.emplace(name(message.name()), attribute(message)).second) {
        fail_damaged(fmt::format("a node has the attribute {:?} twice", message.name()));
      }
    }
    return result;
  }

  std::int64_t stage(std::string_view text) {
    std::int64_t number = -1;
    if (std::from_chars(text.begin(), text.end(), number).ptr != text.end() || number < 0) {
      fail_damaged("a node's stage is not a whole number");
    }
    return number;
  }

  std::vector<NodeDef> nodes(RepeatedPtrField<proto::NodeProto>& messages) {
    std::vector<NodeDef> result;
    for (auto& message : messages) {
      if (message.op_type().empty()) fail_damaged("a node has no operator");
      NodeDef& node = result.emplace_back();
      node.name = name(message.name());
      node.domain = domain(message.domain());
      node.op_type = name(message.op_type());
      node.overload = name(message.overload());
      node.inputs = names(message.input());
      node.outputs = names(message.output());
      node.attributes = attributes(*message.mutable_attribute());
      for (const auto& entry : message.metadata_props()) {
        if (entry.key() == kStageKey) node.stage = stage(entry.value());
      }
    }
    return result;
  }

  FunctionDef function(proto::FunctionProto& message) {
    FunctionDef function;
    function.name = name(message.name());
    function.domain = domain(message.domain());
    function.overload = name(message.overload());
    function.opsets = opsets(message.opset_import());
    function.attribute_names = names(message.attribute());
    function.defaults = attributes(*message.mutable_attribute_proto());
    for (const auto& entry : function.defaults) function.attribute_names.push_back(entry.first);
    for (const auto& input : message.input()) function.body.inputs.push_back({name(input)});
    function.body.nodes = nodes(*message.mutable_node());
    function.body.outputs = names(message.output());
    return function;
  }

  const fs::path* origin_;
  double sparse_excess_ = 0;  ///< In bytes.
};

}  // namespace

ModelDef read_model(const fs::path& model, const fs::path& origin) {
  std::ifstream file(model, std::ios::binary);
  std::array<char, 64> buffer{};
  file.read(buffer.data(), buffer.size());
  if (!file.is_open() || file.bad()) {
    const int error = errno;
    fail(error == ENOENT ? Code::kNotFound : Code::kInvalidArgument, "cannot read {}: {}",
         describe_model(origin), std::generic_category().message(error));
  }
  const std::string_view start(buffer.data(), file.gcount());
  file.clear();
  file.seekg(0);

  proto::ModelProto message;
  if (!message.ParseFromIstream(&file)) fail_not_a_model(origin, start, "it cannot be parsed");
  // A file that is cut between two fields still parses.
  if (!message.has_graph()) fail_not_a_model(origin, start, "it has no graph");
  if (message.opset_import().empty()) fail_not_a_model(origin, start, "it names no opset");
  return Converter(origin).model(message);
}

GraphDef read_graph(proto::GraphProto& message) {
  const fs::path no_origin;
  return Converter(no_origin).graph(message);
}

std::string element_type_name(std::int64_t number) {
  if (!std::in_range<int>(number) ||
      !proto::TensorProto::DataType_IsValid(static_cast<int>(number))) {
    return std::to_string(number);
  }
  return proto::TensorProto::DataType_Name(static_cast<proto::TensorProto::DataType>(number));
}

}  // namespace ingot::onnx
