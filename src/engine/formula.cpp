#include "engine/formula.h"

#include <algorithm>
#include <string>

#include "core/fail.h"

namespace ingot {
namespace {

using Size = std::optional<std::int64_t>;

Size apply(const std::string& operation, std::int64_t a, std::int64_t b) {
  std::int64_t result = 0;
  if (operation == "add") return __builtin_add_overflow(a, b, &result) ? Size() : result;
  if (operation == "multiply") return __builtin_mul_overflow(a, b, &result) ? Size() : result;
  if (operation == "min") return std::min(a, b);
  if (operation == "max") return std::max(a, b);
  if (operation == "broadcast") return a == 1 ? b : a;
  if (operation == "floor_divide") {
    if (b == 0) return 0;
    if (b == -1) return apply("multiply", a, b);
    return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
  }
  fail(Code::kUnsupported, "the report has a formula that is newer than this release");
}

}  // namespace

Size evaluate_formula(const nlohmann::ordered_json& formula, const InputExtents& extents) {
  if (formula.is_null()) return {};
  if (formula.is_number()) return formula.get<std::int64_t>();
  const auto& operation = formula.at(0).get_ref<const std::string&>();
  if (operation == "extent") return extents(formula.at(1), formula.at(2));
  Size result = evaluate_formula(formula.at(1), extents);
  for (std::size_t i = 2; result && i < formula.size(); ++i) {
    const Size next = evaluate_formula(formula[i], extents);
    result = next ? apply(operation, *result, *next) : next;
  }
  return result;
}

}  // namespace ingot
