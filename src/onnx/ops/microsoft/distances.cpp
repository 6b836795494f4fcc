// What skl2onnx writes for nearest neighbours and Gaussian processes under `optim="cdist"`.
#include <array>

#include "onnx/ops/squared_distances.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Outputs pairwise_distances(Node& node) {
  const Expr a = node.ranked_input(0, 2, 2);
  const Expr squares = squared_distances(a, node.ranked_input(1, 2, 2));
  const bool squared = node.choice("metric", {"sqeuclidean", "euclidean"}) == "sqeuclidean";
  return squared ? squares : sqrt(squares);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"CDist", pairwise_distances, "The metric must be `sqeuclidean` or `euclidean`."},
});

}  // namespace

Operators microsoft_distances_operators() { return kOperators; }

}  // namespace ingot::onnx
