#include "runtime/host_math.h"

#include <array>
#include <cmath>

#include "ingot/abi.h"

namespace ingot::runtime {
namespace {

constexpr auto kUnary = [] {
  std::array<double (*)(double), INGOT_MATH_POW> table{};
  table[INGOT_MATH_EXP] = ::exp;
  table[INGOT_MATH_EXPM1] = ::expm1;
  table[INGOT_MATH_LOG] = ::log;
  table[INGOT_MATH_LOG1P] = ::log1p;
  table[INGOT_MATH_ERF] = ::erf;
  table[INGOT_MATH_SIN] = ::sin;
  table[INGOT_MATH_COS] = ::cos;
  table[INGOT_MATH_TAN] = ::tan;
  table[INGOT_MATH_ASIN] = ::asin;
  table[INGOT_MATH_ACOS] = ::acos;
  table[INGOT_MATH_ATAN] = ::atan;
  table[INGOT_MATH_SINH] = ::sinh;
  table[INGOT_MATH_COSH] = ::cosh;
  table[INGOT_MATH_TANH] = ::tanh;
  table[INGOT_MATH_ASINH] = ::asinh;
  table[INGOT_MATH_ACOSH] = ::acosh;
  table[INGOT_MATH_ATANH] = ::atanh;
  return table;
}();

}  // namespace

void apply_math(std::intptr_t function, double* x, const double* y, std::intptr_t count) {
  for (std::intptr_t i = 0; i < count; ++i) {
    if (function == INGOT_MATH_POW) {
      x[i] = std::pow(x[i], y[i]);
    } else if (function == INGOT_MATH_FMOD) {
      x[i] = std::fmod(x[i], y[i]);
    } else {
      x[i] = kUnary[function](x[i]);
    }
  }
}

}  // namespace ingot::runtime
