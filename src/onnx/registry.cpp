#include "onnx/registry.h"

#include <algorithm>
#include <array>

namespace ingot::onnx {
namespace {

constexpr std::string_view kMlDomain = "ai.onnx.ml";

constexpr std::array kStandardFamilies = {
    activation_operators, control_flow_operators, convolution_operators,   creation_operators,
    einsum_operators,     elementwise_operators,  indexing_operators,      matmul_operators,
    movement_operators,   pooling_operators,      normalization_operators, quantization_operators,
    reduction_operators,  resize_operators,       shape_operators,
};

const Operator* find_in(Operators family, std::string_view name) {
  const auto found = std::ranges::find(family, name, &Operator::name);
  return found == family.end() ? nullptr : &*found;
}

}  // namespace

const Operator* find_operator(std::string_view domain, std::string_view name) {
  if (domain == kMlDomain) return find_in(ml_operators(), name);
  if (!domain.empty()) return nullptr;
  for (const auto family : kStandardFamilies) {
    if (const Operator* found = find_in(family(), name)) return found;
  }
  return nullptr;
}

std::optional<OpsetRange> supported_opsets(std::string_view domain) {
  if (domain.empty()) return OpsetRange{7, 29};
  if (domain == kMlDomain) return OpsetRange{1, 5};
  return {};
}

}  // namespace ingot::onnx
