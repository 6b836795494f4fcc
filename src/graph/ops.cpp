#include "graph/ops.h"

#include <array>

namespace ingot::graph {
namespace {

enum Domain : std::uint8_t { kBools = 1, kIntegers = 2, kFloats = 4 };
constexpr int kNumbers = kIntegers | kFloats;
constexpr int kBits = kBools | kIntegers;
constexpr int kAll = kBools | kNumbers;

struct Traits {
  Fn fn;
  std::string_view name;
  int arity;
  int domain;
};

constexpr auto kTraits = std::to_array<Traits>({
    {Fn::kCast, "cast", 1, kAll},
    {Fn::kBitCast, "bit_cast", 1, kNumbers},
    {Fn::kNeg, "neg", 1, kNumbers},
    {Fn::kAbs, "abs", 1, kNumbers},
    {Fn::kNot, "not", 1, kBits},
    {Fn::kFloor, "floor", 1, kFloats},
    {Fn::kCeil, "ceil", 1, kFloats},
    {Fn::kRound, "round", 1, kFloats},
    {Fn::kSqrt, "sqrt", 1, kFloats},
    {Fn::kExp, "exp", 1, kFloats},
    {Fn::kExpm1, "expm1", 1, kFloats},
    {Fn::kLog, "log", 1, kFloats},
    {Fn::kLog1p, "log1p", 1, kFloats},
    {Fn::kSigmoid, "sigmoid", 1, kFloats},
    {Fn::kErf, "erf", 1, kFloats},
    {Fn::kSin, "sin", 1, kFloats},
    {Fn::kCos, "cos", 1, kFloats},
    {Fn::kTan, "tan", 1, kFloats},
    {Fn::kAsin, "asin", 1, kFloats},
    {Fn::kAcos, "acos", 1, kFloats},
    {Fn::kAtan, "atan", 1, kFloats},
    {Fn::kSinh, "sinh", 1, kFloats},
    {Fn::kCosh, "cosh", 1, kFloats},
    {Fn::kTanh, "tanh", 1, kFloats},
    {Fn::kAsinh, "asinh", 1, kFloats},
    {Fn::kAcosh, "acosh", 1, kFloats},
    {Fn::kAtanh, "atanh", 1, kFloats},
    {Fn::kAdd, "add", 2, kNumbers},
    {Fn::kSub, "sub", 2, kNumbers},
    {Fn::kMul, "mul", 2, kNumbers},
    {Fn::kDiv, "div", 2, kNumbers},
    {Fn::kRem, "rem", 2, kNumbers},
    {Fn::kPow, "pow", 2, kNumbers},
    {Fn::kMin, "min", 2, kAll},
    {Fn::kMax, "max", 2, kAll},
    {Fn::kAnd, "and", 2, kBits},
    {Fn::kOr, "or", 2, kBits},
    {Fn::kXor, "xor", 2, kBits},
    {Fn::kShiftLeft, "shift_left", 2, kIntegers},
    {Fn::kShiftRight, "shift_right", 2, kIntegers},
    {Fn::kEqual, "equal", 2, kAll},
    {Fn::kLess, "less", 2, kAll},
    {Fn::kLessEqual, "less_equal", 2, kAll},
    {Fn::kSelect, "select", 3, kAll},
});

static_assert([] {
  for (std::size_t row = 0; row < kTraits.size(); ++row) {
    if (kTraits[row].fn != static_cast<Fn>(row)) return false;
  }
  return kTraits.back().fn == Fn::kSelect;
}());

const Traits& traits(Fn fn) { return kTraits.at(static_cast<std::size_t>(fn)); }

}  // namespace

std::string_view name_of(Fn fn) { return traits(fn).name; }
int arity(Fn fn) { return traits(fn).arity; }
bool is_comparison(Fn fn) { return fn == Fn::kEqual || fn == Fn::kLess || fn == Fn::kLessEqual; }

bool accepts(Fn fn, DType dtype) {
  if (dtype == DType::kBool) return (traits(fn).domain & kBools) != 0;
  return (traits(fn).domain & (is_float(dtype) ? kFloats : kIntegers)) != 0;
}

View followed_axes(const std::vector<int>& axes) {
  View view;
  for (const int axis : axes) view.axes.push_back({axis == kIndexed ? View::kFixed : axis});
  return view;
}

std::string escape_message(std::string_view text) {
  std::string escaped;
  for (const char letter : text) escaped.append(letter == '%' ? 2 : 1, letter);
  return escaped;
}

}  // namespace ingot::graph
