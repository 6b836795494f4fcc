#include "onnx/builder/typing.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <map>

#include "core/fail.h"
#include "onnx/reader.h"

namespace ingot::onnx {
namespace {

using graph::Dims;

/// A character for each output: a digit is its rank, 'a' the rank of the first input, 'A' its
/// shape, and 'B' that of the second. These are operators that Ingot lacks, or lacks a form of.
struct RankRule {
  std::string_view name;
  std::string_view outputs;
};

// clang-format off
constexpr auto kRankRules = std::to_array<RankRule>({
    {"Attention", "a444"}, {"AveragePool", "a"}, {"BatchNormalization", "A1111"},
    {"Bernoulli", "A"}, {"Binarizer", "A"}, {"BitCast", "a"}, {"BlackmanWindow", "1"},
    {"Cast", "A"}, {"CastLike", "A"}, {"CategoryMapper", "A"}, {"CenterCropPad", "a"},
    {"Conv", "a"}, {"ConvInteger", "a"}, {"ConvTranspose", "a"}, {"CumProd", "A"}, {"CumSum", "A"},
    {"DFT", "a"}, {"DeformConv", "a"}, {"DequantizeLinear", "A"}, {"Dropout", "AA"}, {"GRU", "43"},
    {"GeGLU", "a"}, {"GridSample", "a"}, {"HammingWindow", "1"}, {"HannWindow", "1"},
    {"Identity", "A"}, {"ImageDecoder", "3"}, {"Imputer", "A"}, {"LSTM", "433"},
    {"LabelEncoder", "A"}, {"LinearClassifier", "12"}, {"LinearRegressor", "2"},
    {"LogCumSumExp", "A"}, {"LpPool", "a"}, {"MaxPool", "aa"}, {"MaxRoiPool", "4"},
    {"MaxUnpool", "a"}, {"MelWeightMatrix", "2"}, {"Multinomial", "2"}, {"NonMaxSuppression", "2"},
    {"OptionalHasElement", "0"}, {"Pad", "a"}, {"QLinearConv", "a"}, {"QuantizeLinear", "A"},
    {"RNN", "43"}, {"RandomNormalLike", "A"}, {"RandomUniformLike", "A"}, {"RegexFullMatch", "A"},
    {"Resize", "a"}, {"ReverseSequence", "A"}, {"RoiAlign", "4"}, {"RotaryEmbedding", "A"},
    {"STFT", "4"}, {"SVMClassifier", "12"}, {"SVMRegressor", "2"}, {"ScatterElements", "A"},
    {"ScatterND", "A"}, {"SequenceLength", "0"}, {"Slice", "a"}, {"SwiGLU", "a"},
    {"TensorScatter", "A"}, {"TfIdfVectorizer", "a"}, {"TopK", "aa"}, {"TreeEnsemble", "2"},
    {"Upsample", "a"},
});
// clang-format on

/// As RankRule::outputs, and empty if there is no rule.
std::string_view rank_rule(const proto::NodeProto& node, const Signature& signature) {
  const auto* rule = std::ranges::find(kRankRules, signature.name, &RankRule::name);
  if (rule != kRankRules.end()) return rule->outputs;
  if (signature.name == "Unique") return find_attribute(node, "axis") != nullptr ? "a111" : "1111";
  if (signature.name.ends_with("Loss")) {
    const auto* reduction = find_attribute(node, "reduction");
    return reduction != nullptr && reduction->s() == "none" ? "BA" : "0A";
  }
  return integer_attribute(node, signature, "keepdims") != 0 && signature.name.starts_with("Reduce")
             ? "a"
             : "";
}

/// For the operators whose rank follows from more than that of one input.
std::optional<std::int64_t> computed_rank(std::string_view name, const InputTypes& inputs) {
  if (name == "QLinearMatMul" && inputs[0].shape && inputs[3].shape) {
    const std::size_t a = inputs[0].shape->size();
    const std::size_t b = inputs[3].shape->size();
    if (a >= 2 && b >= 2) return std::max(a, b);
  }
  if ((name == "AffineGrid" || name == "Col2Im") && inputs[1].shape) {
    const auto length = graph::product(*inputs[1].shape).constant();
    if (length && *length <= INGOT_MAX_RANK) return *length + (name == "Col2Im" ? 2 : 0);
  }
  return {};
}

std::optional<Dims> estimate_shape(const proto::NodeProto& node, const Signature& signature,
                                   const InputTypes& inputs, std::size_t index,
                                   graph::Symbols& symbols) {
  const auto of_rank = [&](std::size_t rank) {
    Dims shape(rank);
    std::ranges::generate(shape, [&] { return symbols.fresh(); });
    return shape;
  };
  if (signature.name == "RandomNormal" || signature.name == "RandomUniform") {
    const auto& extents = find_attribute(node, "shape")->ints();
    return Dims(extents.begin(), extents.end());
  }
  if (signature.name == "Det" && inputs[0].shape && inputs[0].shape->size() >= 2) {
    return Dims(inputs[0].shape->begin(), inputs[0].shape->end() - 2);
  }
  if (const auto rank = computed_rank(signature.name, inputs)) return of_rank(*rank);
  const std::string_view rule = rank_rule(node, signature);
  if (index >= rule.size()) return {};
  const char code = rule[index];
  if (std::isdigit(code) != 0) return of_rank(code - '0');
  const std::optional<Dims>& like = inputs.at(std::tolower(code) - 'a').shape;
  return like && std::islower(code) != 0 ? of_rank(like->size()) : like;
}

int estimate_element(const proto::NodeProto& node, const Signature& signature,
                     const InputTypes& inputs, int index) {
  const OperandSpec& output = signature.outputs[index];
  if (output.types == 0) return 0;
  for (const std::string_view name : {"to", "dtype", "output_dtype", "output_datatype"}) {
    if (const std::int64_t element = integer_attribute(node, signature, name)) {
      check_output_type(signature, index, element);
      return static_cast<int>(element);
    }
  }
  if (std::has_single_bit(output.types)) return std::countr_zero(output.types);
  for (std::size_t i = 0; i < inputs.size() && !output.variable.empty(); ++i) {
    if (signature.inputs[i].variable == output.variable && inputs[i].element != 0) {
      return inputs[i].element;
    }
  }
  const bool like_input = signature.name == "Bernoulli" || signature.name == "RandomNormalLike" ||
                          signature.name == "RandomUniformLike";
  return like_input ? inputs[0].element : 0;
}

std::string allowed_types(const OperandSpec& operand) {
  std::vector<std::string> names;
  for (int element = 1; element <= proto::TensorProto::DataType_MAX; ++element) {
    if (operand.allows(element)) names.push_back(element_name(element));
  }
  return names.empty() ? "a sequence or a map" : fmt::format("{}", fmt::join(names, ", "));
}

void check_operands(const google::protobuf::RepeatedPtrField<std::string>& given,
                    const OperandSpecs& operands, std::string_view role) {
  const std::size_t count = given.size();
  if (count > operands.formal.size() && !operands.variadic()) {
    fail(Code::kInvalidArgument, "too many {}s: it has at most {}, but was given {}", role,
         operands.formal.size(), count);
  }
  for (std::size_t i = 0; i < std::max(count, operands.fewest); ++i) {
    if (operands[i].arity == OperandSpec::kOptional) continue;
    if (i < count && !given[static_cast<int>(i)].empty()) continue;
    fail(Code::kInvalidArgument, "{} {} ({}) is missing", role, i, operands[i].name);
  }
}

}  // namespace

std::string element_name(std::int64_t element) {
  const auto dtype =
      std::in_range<int>(element) ? dtype_from_number(static_cast<int>(element)) : std::nullopt;
  return dtype ? std::string(name_of(*dtype)) : element_type_name(element);
}

void check_arity(const proto::NodeProto& node, const Signature& signature) {
  check_operands(node.input(), signature.inputs, "input");
  check_operands(node.output(), signature.outputs, "output");
}

void check_input_types(const proto::NodeProto& node, const Signature& signature,
                       const InputTypes& inputs) {
  std::map<std::string_view, int> first_with_variable;
  for (int i = 0; i < node.input_size(); ++i) {
    const OperandSpec& operand = signature.inputs[i];
    const int element = inputs[i].element;
    if (element == 0) continue;
    if (!operand.allows(element)) {
      fail(Code::kInvalidArgument, "input {} '{}' is {}, but must be one of: {}", i, node.input(i),
           element_name(element), allowed_types(operand));
    }
    const int first = first_with_variable.emplace(operand.variable, i).first->second;
    if (!operand.variable.empty() && inputs[first].element != element) {
      fail(Code::kInvalidArgument, "'{}' is {} and '{}' is {}, but they must have the same dtype",
           node.input(first), element_name(inputs[first].element), node.input(i),
           element_name(element));
    }
  }
}

void check_output_type(const Signature& signature, int index, std::int64_t element) {
  const OperandSpec& operand = signature.outputs[index];
  if (operand.allows(element)) return;
  fail(Code::kInvalidArgument, "output {} would be {}, but must be one of: {}", index,
       element_name(element), allowed_types(operand));
}

PartialType estimate_output(const proto::NodeProto& node, const Signature& signature,
                            const InputTypes& inputs, int index, graph::Symbols& symbols) {
  return {estimate_element(node, signature, inputs, index),
          estimate_shape(node, signature, inputs, index, symbols)};
}

}  // namespace ingot::onnx
