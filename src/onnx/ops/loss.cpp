// Losses of classification.
#include <array>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// `log_probabilities` is [n, classes, rest...]; the node's targets are [n, rest...].
Expr negative_log_likelihood(Node& node, Expr log_probabilities) {
  Dims shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  Expr targets = node.input(1).expect_shape(shape);
  if (!is_integer(targets.dtype())) {
    fail(Code::kInvalidArgument, "the targets must be integers, but are {}",
         name_of(targets.dtype()));
  }
  targets = targets.cast(DType::kInt64);
  const auto* ignored = node.find<std::int64_t>("ignore_index");
  const Expr counts = ignored != nullptr ? !equal(targets, node.vector(Integers{*ignored}).scalar())
                                         : node.scalar(DType::kBool, 1).broadcast(shape);
  // A negative target is out of range here, though a gather would count it from the end.
  const Dim& classes = log_probabilities.extent(1);
  targets = select(counts, select(targets < 0, targets - classes, targets), 0);

  Axes axes = axis_range(0, static_cast<int>(shape.size()));
  const Axes all = axes;
  axes.insert(axes.begin() + 1, graph::kIndexed);
  const Expr picked =
      node.wrap(node.builder().gather(log_probabilities.value(), axes, {targets.value()}, shape));
  const std::optional<Expr> per_class = node.optional_input(2);
  const Expr weights =
      per_class ? per_class->expect_shape({classes}).widened().take(0, targets) : picked.like(1);
  const Expr losses = select(counts, -picked * weights, 0);

  const std::string_view reduction = node.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return losses;
  const Expr total = losses.sum(all).scalar();
  return reduction == "sum" ? total : total / select(counts, weights, 0).sum(all).scalar();
}

Outputs negative_log_likelihood_loss(Node& node) {
  const Expr x = node.float_input(0, 2);
  return negative_log_likelihood(node, x.widened()).cast(x.dtype());
}

Outputs softmax_cross_entropy_loss(Node& node) {
  const Expr x = node.float_input(0, 2);
  const Expr log_probabilities =
      node.wrap(node.builder().softmax(x.widened().value(), {.axis = 1, .log = true}));
  return {negative_log_likelihood(node, log_probabilities).cast(x.dtype()),
          log_probabilities.cast(x.dtype())};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"NegativeLogLikelihoodLoss", negative_log_likelihood_loss},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy_loss},
});

}  // namespace

Operators loss_operators() { return kOperators; }

}  // namespace ingot::onnx
