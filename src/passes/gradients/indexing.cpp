// Gather and Scatter, each of which is the other's way back.
#include "core/fail.h"
#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

std::vector<Expr> indices_of(const Step& at, std::size_t first) {
  std::vector<Expr> indices;
  for (graph::Value* index : std::span(at.node.inputs).subspan(first)) {
    indices.push_back(at.tape.exact(index));
  }
  return indices;
}

// Goes between the positions of a Scatter's data and those of its updates.
class Places {
 public:
  Places(const graph::Scatter& op, const Step& at)
      : axes_(op.axes), indices_(indices_of(at, 2)), shape_(at.shape(1)) {}

  [[nodiscard]] Expr read(Expr data) const { return gather(data, axes_, indices_, shape_); }
  [[nodiscard]] Expr write(Expr data, std::optional<Fn> combine, Expr updates) const {
    return scatter(data, {axes_, combine}, updates.broadcast(shape_), indices_);
  }

 private:
  Axes axes_;
  std::vector<Expr> indices_;
  Dims shape_;
};

// Of several updates to one place, only the last has any effect.
void overwrite(const Places& places, const Step& at) {
  const Expr g = at.gradient;
  at.give(0, places.write(g, {}, g.like(0)));
  if (!at.wants(1)) return;
  const Expr order = iota(g.builder(), product(at.shape(1))).reshape(at.shape(1));
  const Expr last = places.write(order.like(0).broadcast(g.shape()), {}, order);
  at.give(1, select(equal(places.read(last), order), places.read(g), 0));
}

void multiply(const Places& places, const Step& at) {
  const Expr data = at.input(0);
  const Expr updates = at.input(1);
  const auto is_zero = [](Expr x) { return equal(x, 0).cast(DType::kInt64); };
  const Expr rest = places.write(without_zeros(data), Fn::kMul, without_zeros(updates));
  const Expr zeros = places.write(is_zero(data), Fn::kAdd, is_zero(updates));
  at.give(0, chained(at.gradient, other_factors(data, rest, zeros)));
  at.give(1, chained(places.read(at.gradient),
                     other_factors(updates, places.read(rest), places.read(zeros))));
}

// Equal extrema share the gradient.
void extremum(Fn fn, const Places& places, const Step& at) {
  const Expr y = at.output();
  const Expr data_wins = attains(at.input(0), fn, y);
  const Expr update_wins = attains(at.input(1), fn, places.read(y));
  const Expr share =
      at.gradient / places.write(data_wins.cast(y.dtype()), Fn::kAdd, update_wins.cast(y.dtype()));
  at.give(0, select(data_wins, share, 0));
  at.give(1, select(update_wins, places.read(share), 0));
}

}  // namespace

void rule(const graph::Gather& op, const Step& at) {
  at.tape.add_scattered(at.node.inputs[0], {op.axes, indices_of(at, 1), at.gradient});
}

void rule(const graph::Scatter& op, const Step& at) {
  const Places places(op, at);
  if (!op.combine) return overwrite(places, at);
  switch (*op.combine) {
    case Fn::kAdd:
      at.give(0, at.gradient);
      return at.give(1, places.read(at.gradient));
    case Fn::kMul:
      return multiply(places, at);
    case Fn::kMin:
    case Fn::kMax:
      return extremum(*op.combine, places, at);
    default:
      fail(Code::kInternal, "a scatter by {} has no rule", name_of(*op.combine));
  }
}

}  // namespace ingot::passes::gradients
