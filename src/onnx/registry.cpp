#include "onnx/registry.h"

#include <algorithm>
#include <array>

namespace ingot::onnx {
namespace {

constexpr std::string_view kStandard;
constexpr std::string_view kMl = "ai.onnx.ml";
constexpr std::string_view kMicrosoft = "com.microsoft";
constexpr std::string_view kPreview = "ai.onnx.preview";
constexpr std::string_view kTraining = "ai.onnx.preview.training";

constexpr auto kFamilies = std::to_array<Family>({
    {kStandard, "Arithmetic and logic", elementwise_operators},
    {kStandard, "Conversions", conversion_operators},
    {kStandard, "Activations", activation_operators},
    {kStandard, "Matrix products", matmul_operators},
    {kStandard, "Einstein sums", einsum_operators},
    {kStandard, "Determinants", determinant_operators},
    {kStandard, "Convolutions", convolution_operators},
    {kStandard, "Pools", pooling_operators},
    {kStandard, "Normalisation", normalization_operators},
    {kStandard, "Reductions", reduction_operators},
    {kStandard, "Shapes", shape_operators},
    {kStandard, "Movement", movement_operators},
    {kStandard, "Indexing", indexing_operators},
    {kStandard, "Sorting", sorting_operators},
    {kStandard, "Creation", creation_operators},
    {kStandard, "Random numbers", random_operators},
    {kStandard, "Resizing", resize_operators},
    {kStandard, "Sampling images", sampling_operators},
    {kStandard, "Patches", patches_operators},
    {kStandard, "Signals", signal_operators},
    {kStandard, "Recurrent layers", recurrent_operators},
    {kStandard, "Attention", attention_operators},
    {kStandard, "Transformer layers", transformer_operators},
    {kStandard, "Layers with a state", stateful_operators},
    {kStandard, "Control flow", control_flow_operators},
    {kStandard, "Sequences", sequence_operators},
    {kStandard, "Optionals", optional_operators},
    {kStandard, "Quantisation", quantization_operators},
    {kStandard, "Quantised products", quantized_products_operators},
    {kStandard, "Packing", packing_operators},
    {kStandard, "Text", text_operators},
    {kStandard, "Losses", loss_operators},
    {kPreview, "Attention", flex_attention_operators},
    {kTraining, "Optimisers", optimizer_operators},
    {kMl, "Linear models", ml_linear_operators},
    {kMl, "Trees", ml_trees_operators},
    {kMl, "Support vector machines", ml_svm_operators},
    {kMl, "Features", ml_features_operators},
    {kMl, "Labels", ml_labels_operators},
    {kMicrosoft, "Attention", microsoft_attention_operators},
    {kMicrosoft, "Normalisation", microsoft_normalization_operators},
    {kMicrosoft, "Distances", microsoft_distances_operators},
    {kMicrosoft, "Fused layers", microsoft_fused_operators},
    {kMicrosoft, "Quantised layers", microsoft_quantized_operators},
    {kMicrosoft, "Quantised products", microsoft_quantized_products_operators},
    {kMicrosoft, "Quantised recurrent layers", microsoft_recurrent_operators},
});

}  // namespace

std::span<const Family> families() { return kFamilies; }

const Operator* find_operator(std::string_view domain, std::string_view name) {
  for (const Family& family : kFamilies) {
    if (family.domain != domain) continue;
    const Operators operators = family.operators();
    const auto found = std::ranges::find(operators, name, &Operator::name);
    if (found != operators.end()) return &*found;
  }
  return nullptr;
}

std::optional<OpsetRange> supported_opsets(std::string_view domain) {
  if (domain == kStandard) return OpsetRange{7, 29};
  if (domain == kMl) return OpsetRange{1, 5};
  if (domain == kMicrosoft || domain == kPreview || domain == kTraining) return OpsetRange{1, 1};
  return {};
}

}  // namespace ingot::onnx
