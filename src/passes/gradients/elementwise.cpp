// Where either would do, a slope is written in terms of the output. The next layer keeps that
// anyway, while the input may never leave the registers of the kernel that made it.
#include <numbers>

#include "core/fail.h"
#include "passes/gradients/kinks.h"
#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

Expr slope_of(Fn fn, Expr x, Expr y) {
  switch (fn) {
    case Fn::kAbs:
      return select(x > 0, 1, select(x < 0, -1, x));
    case Fn::kSqrt:
      return 0.5 / y;
    case Fn::kExp:
      return y;
    case Fn::kExpm1:
      return exp(x);  // y + 1 would cancel.
    case Fn::kLog:
      return 1 / x;
    case Fn::kLog1p:
      return 1 / (x + 1);
    case Fn::kSigmoid:
      return y * (1 - y);
    case Fn::kErf:
      return exp(-(x * x)) * (2 * std::numbers::inv_sqrtpi);
    case Fn::kSin:
      return x.apply(Fn::kCos);
    case Fn::kCos:
      return -x.apply(Fn::kSin);
    case Fn::kTan:
      return y * y + 1;
    case Fn::kAsin:
      return 1 / sqrt((1 - x) * (1 + x));
    case Fn::kAcos:
      return -1 / sqrt((1 - x) * (1 + x));
    case Fn::kAtan:
      return 1 / (x * x + 1);
    case Fn::kSinh:
      return x.apply(Fn::kCosh);
    case Fn::kCosh:
      return x.apply(Fn::kSinh);
    case Fn::kTanh:
      return 1 - y * y;
    case Fn::kAsinh:
      return 1 / sqrt(x * x + 1);
    case Fn::kAcosh:
      return 1 / sqrt((x - 1) * (x + 1));
    case Fn::kAtanh:
      return 1 / ((1 - x) * (1 + x));
    default:
      fail(Code::kInternal, "{} has no rule", name_of(fn));
  }
}

// The slope by the first operand, which for the root of a norm is 0 where that is.
void give_first(const Step& at, Expr slope) {
  if (ends_norm(at.node)) slope = select(equal(at.input(0), 0), 0, slope);
  at.give(0, chained(at.gradient, slope));
}

void power(const Step& at) {
  const Expr base = at.input(0);
  const Expr exponent = at.input(1);
  give_first(at, select(equal(exponent, 0), 0, exponent * pow(base, exponent - 1)));
  const Expr is_flat = equal(base, 0) & (exponent >= 0);
  at.give(1, chained(at.gradient, select(is_flat, 0, at.output() * log(base))));
}

// A NaN passes the gradient on to both operands.
void extremum(Fn fn, const Step& at) {
  const auto loses = [&](Expr x, Expr to) { return fn == Fn::kMax ? x < to : x > to; };
  const Expr g = at.gradient;
  const Expr a = at.input(0);
  const Expr b = at.input(1);
  if (tie_of(at.node) == Tie::kLast) {
    at.give(0, select(equal(at.output(), b), 0, g));
    at.give(1, select(loses(b, a), 0, g));
  } else {
    const Expr share = select(equal(a, b), g * 0.5, g);
    at.give(0, select(loses(a, b), 0, share));
    at.give(1, select(loses(b, a), 0, share));
  }
}

Expr condition_of(const Step& at) {
  const graph::Value* condition = at.node.inputs[0];
  const auto* op = graph::produced_by<graph::Elementwise>(condition);
  if (op == nullptr || op->fn != Fn::kLess || !leans_negative(at.node)) return at.input(0);
  const std::vector<graph::Value*>& sides = condition->producer->inputs;
  return at.tape.forward(sides[0]) <= at.tape.forward(sides[1]);
}

}  // namespace

void rule(const graph::Elementwise& op, const Step& at) {
  const Expr g = at.gradient;
  switch (op.fn) {
    case Fn::kBitCast:
      fail(Code::kUnsupported,
           "it works on the bits of a float. Leave the weights before it out of `trainable`");
    case Fn::kCast:
      return at.give(0, g.cast(at.input(0).dtype()));
    case Fn::kNeg:
      return at.give(0, -g);
    case Fn::kAdd:
      at.give(0, g);
      return at.give(1, g);
    case Fn::kSub:
      at.give(0, g);
      return at.give(1, -g);
    case Fn::kMul:
      at.give(0, chained(g, at.input(1)));
      return at.give(1, chained(g, at.input(0)));
    case Fn::kDiv:
      at.give(0, select(equal(g, 0), 0, g / at.input(1)));
      return at.give(1, chained(g, -(at.output() / at.input(1))));
    case Fn::kRem: {
      const Expr quotient = ((at.input(0) - at.output()) / at.input(1)).apply(Fn::kRound);
      at.give(0, g);
      return at.give(1, chained(g, -quotient));
    }
    case Fn::kPow:
      return power(at);
    case Fn::kMin:
    case Fn::kMax:
      return extremum(op.fn, at);
    case Fn::kSelect: {
      const Expr condition = condition_of(at);
      at.give(1, select(condition, g, 0));
      return at.give(2, select(condition, 0, g));
    }
    case Fn::kSqrt:
      return give_first(at, slope_of(op.fn, at.input(0), at.output()));
    default:
      return at.give(0, chained(g, slope_of(op.fn, at.input(0), at.output())));
  }
}

}  // namespace ingot::passes::gradients
