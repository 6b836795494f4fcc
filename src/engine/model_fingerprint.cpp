#include "engine/model_fingerprint.h"

#include <fmt/format.h>

#include <bit>

#include "engine/digest.h"

namespace ingot {
namespace {

/// Turns a model into a list of strings from which it could be rebuilt, but for its weights.
/// Structs are taken apart by structured bindings, so that a new field cannot be overlooked.
class Flattener {
 public:
  explicit Flattener(int threads) : threads_(threads) {}

  ModelFingerprint run(const onnx::ModelDef& model) && {
    const auto& [opsets, graph, functions] = model;
    add_all(opsets, graph, functions);
    return {.graph = digest_parts(parts_), .weights = std::move(weights_)};
  }

 private:
  template <typename... Fields>
  void add_all(const Fields&... fields) {
    (add(fields), ...);
  }

  void add(const std::string& text) { parts_.push_back(text); }
  void add(std::integral auto number) { add(std::to_string(number)); }
  void add(float number) { add(std::bit_cast<std::uint32_t>(number)); }
  void add(DType dtype) { add(static_cast<int>(dtype)); }
  void add(const Extent& extent) { add_all(extent.size, extent.name); }
  void add(const onnx::Unsupported& unsupported) { add(unsupported.what); }
  void add(const onnx::NarrowTensor& tensor) { add_all(tensor.type, tensor.codes); }
  void add(const onnx::AttributeReference& reference) { add(reference.name); }
  void add(const std::shared_ptr<const onnx::GraphDef>& graph) { add(*graph); }

  template <typename T>
  void add(const std::vector<T>& items) {
    add(items.size());
    for (const T& item : items) add(item);
  }

  template <typename T>
  void add(const std::map<std::string, T, std::less<>>& items) {
    add(items.size());
    for (const auto& [name, item] : items) add_all(name, item);
  }

  template <typename T>
  void add(const std::optional<T>& item) {
    add(item.has_value());
    if (item) add(*item);
  }

  template <typename... Ts>
  void add(const std::variant<Ts...>& item) {
    add(item.index());
    std::visit([this](const auto& value) { this->add(value); }, item);
  }

  void add(const Tensor& tensor) {
    add_all(tensor.dtype(), tensor.shape());
    if (tensor.dtype() == DType::kBytes) {
      for (const std::string_view text : tensor.elements<std::string_view>())
        add(std::string(text));
      return;
    }
    // Subgraphs and functions may each use the same name.
    weights_[owner_] += digest_contents(tensor.elements<const std::byte>(), threads_);
  }

  void add(const onnx::InputDef& input) {
    const auto& [name, dtype, shape] = input;
    add_all(name, dtype, shape);
  }

  void add(const onnx::Initializer& initializer) {
    const auto& [name, value] = initializer;
    owner_ = name;
    add_all(name, value);
  }

  void add(const onnx::NodeDef& node) {
    const auto& [name, domain, op_type, overload, inputs, outputs, attributes, stage] = node;
    owner_ = outputs.empty() ? name : outputs.front();
    add_all(name, domain, op_type, overload, inputs, outputs, attributes);
  }

  void add(const onnx::GraphDef& graph) {
    const auto& [inputs, initializers, nodes, outputs] = graph;
    add_all(inputs, initializers, nodes, outputs);
  }

  void add(const onnx::FunctionDef& function) {
    const auto& [name, domain, overload, opsets, attribute_names, defaults, body] = function;
    owner_ = name;
    add_all(name, domain, overload, opsets, attribute_names, defaults, body);
  }

  int threads_;
  std::vector<std::string> parts_;
  std::map<std::string, std::string> weights_;
  std::string owner_;
};

std::string outline_of(const onnx::GraphDef& graph) {
  std::vector<std::string> inputs;
  for (const onnx::InputDef& input : graph.inputs) {
    const auto* dtype = std::get_if<DType>(&input.dtype);
    inputs.push_back(fmt::format("{}: {}{}", input.name, dtype == nullptr ? "?" : name_of(*dtype),
                                 input.shape ? to_string(*input.shape) : ""));
  }
  std::vector<std::string_view> operators;
  operators.reserve(graph.nodes.size());
  for (const onnx::NodeDef& node : graph.nodes) operators.emplace_back(node.op_type);
  return fmt::format("({}) {}", fmt::join(inputs, ", "), fmt::join(operators, " "));
}

std::string digest_stages(const onnx::GraphDef& graph) {
  std::vector<std::string> marks;
  marks.reserve(graph.nodes.size());
  for (const onnx::NodeDef& node : graph.nodes) {
    marks.push_back(node.stage ? std::to_string(*node.stage) : "");
  }
  return digest_parts(marks);
}

}  // namespace

bool ModelFingerprint::take_weight_from(const ModelFingerprint& other, const std::string& name) {
  if (!weights.contains(name) || !other.weights.contains(name)) return false;
  // The digests of subgraphs' tensors of that name follow the main graph's.
  const std::string theirs = other.weights.at(name).substr(0, kDigestLength);
  std::string& ours = weights.at(name);
  if (ours.starts_with(theirs)) return false;
  ours.replace(0, kDigestLength, theirs);
  return true;
}

ModelFingerprint fingerprint(const onnx::ModelDef& model, int threads) {
  ModelFingerprint result = Flattener(threads).run(model);
  result.outline = outline_of(model.graph);
  result.stages = digest_stages(model.graph);
  return result;
}

}  // namespace ingot
