// Each class of each image is a contest, and all run together. Candidates enter by falling score, a
// block at a time, and meet only the winners so far and each other. A contest that is full or out
// of candidates costs nothing more.
#include "onnx/ops/suppression.h"

#include <array>
#include <limits>

#include "onnx/ops/iteration.h"
#include "onnx/ops/selection.h"

namespace ingot::onnx {
namespace {

constexpr std::int64_t kBlock = 32;

/// The low and the high edge on one axis, then those on the other.
using Edges = std::array<Expr, 4>;

template <typename Change>
Edges each_edge(const Edges& edges, const Change& change) {
  return {change(edges[0]), change(edges[1]), change(edges[2]), change(edges[3])};
}

/// Of all images' boxes, as vectors.
Edges edges_of(Expr boxes, bool centered) {
  const auto column = [&](int index) { return boxes.slice(2, index, 1).flatten(); };
  const Edges c = {column(0), column(1), column(2), column(3)};
  if (centered) return {c[0] - c[2] / 2, c[0] + c[2] / 2, c[1] - c[3] / 2, c[1] + c[3] / 2};
  return {min(c[0], c[2]), max(c[0], c[2]), min(c[1], c[3]), max(c[1], c[3])};
}

Expr area(const Edges& box) { return (box[1] - box[0]) * (box[3] - box[2]); }

/// Which pairs of boxes [contests, m] and [contests, n] overlap too much: [contests, m, n].
Expr overlaps(const Edges& rows, const Edges& columns, Expr threshold) {
  const Edges a = each_edge(rows, [](Expr edge) { return edge.placed_at(0, 3); });
  const Edges b = each_edge(
      columns, [](Expr edge) { return edge.reshape({edge.extent(0), 1, edge.extent(1)}); });
  const Edges both = {max(a[0], b[0]), min(a[1], b[1]), max(a[2], b[2]), min(a[3], b[3])};
  const Expr shared = area(both);
  return (both[0] < both[1]) & (both[2] < both[3]) &
         (shared / (area(a) + area(b) - shared) > threshold);
}

Expr any_of_all(Expr condition) {
  return any_along(condition, axis_range(0, condition.rank())).scalar();
}

/// Which of a block's `entrants` no earlier survivor among them suppresses. Each round settles at
/// least one more, and it is rare to need more than a few.
Expr survivors(Expr entrants, Expr overlap) {
  const Expr threatens = overlap & (overlap.positions(2) < overlap.positions(1));
  const auto round = [&](const Iteration& at) -> IterationResult {
    const Expr before = at.carried[0];
    const Expr threats = before.reshape({before.extent(0), 1, kBlock}) & threatens;
    const Expr after = (!any_along(threats, {2}).reshape(before.shape())) & entrants;
    return {{after}, any_of_all(after ^ before)};
  };
  return iterate(entrants.builder(), kBlock, {entrants}, round).front();
}

struct Contests {
  Edges edges;
  Expr ranking;     ///< [contests, places] of boxes, numbered through all images.
  Expr candidates;  ///< [contests]: how many places of the ranking count.
  Expr most;
  Expr threshold;
};

/// Carries the winners [contests, places], and how many places of those each contest has filled.
IterationResult play_block(const Contests& all, const Iteration& at) {
  const Expr winners = at.carried[0];
  const Expr filled = at.carried[1];
  const Expr candidates = at.inside(all.candidates);
  const Expr threshold = at.inside(all.threshold);
  const Expr first = at.number * kBlock;
  const Expr open = positions_where((first < candidates) & (filled < all.most));
  const Expr contest = open.placed_at(0, 2);
  const auto boxes = [&](Expr numbers) {
    return each_edge(all.edges, [&](Expr edge) { return at.inside(edge).take(0, numbers); });
  };

  const Expr place = first + iota_beside(first, kBlock);
  const Expr entering =
      at.inside(all.ranking).take(1, min(place, all.ranking.extent(1) - 1)).take(0, open);
  const Edges block = boxes(entering);
  const Expr had = filled.take(0, contest);
  const Expr against_winners = overlaps(block, boxes(winners.take(0, open)), threshold);
  const Expr beaten =
      any_along(against_winners & (against_winners.positions(2) < had.placed_at(0, 3)), {2});
  const Expr kept =
      survivors((place < candidates.take(0, contest)) & !beaten.reshape(entering.shape()),
                overlaps(block, block, threshold));

  const Expr reached = had + running_sum(kept.cast(DType::kInt64), 1);
  const Expr now_filled =
      put(filled, {open}, min(reached.slice(1, kBlock - 1, 1).flatten(), all.most));
  // Losers go to one more place at the end, which is then cut off.
  const Dim places = as_extent(max(now_filled.reduce(Fn::kMax, {0}), 0));
  const Expr slot = select(kept & (reached <= all.most), reached - 1, places);
  const Expr now_winners = put(winners.pad(1, 0, kBlock + 1, 0), {contest, slot}, entering)
                               .take(1, iota_beside(first, places));
  return {{now_winners, now_filled},
          any_of_all((first + kBlock < candidates) & (now_filled < all.most))};
}

}  // namespace

Expr suppress_overlaps(const Detections& detections) {
  const Dims& shape = detections.scores.shape();
  const Dim contests = shape[0] * shape[1];
  const Dim classes = max(shape[1], 1);
  const Dim& boxes = shape[2];
  Expr scores = detections.scores.reshape({contests, boxes});
  Expr candidates = detections.most.like(boxes).broadcast({contests});
  Dim places = boxes;
  if (detections.score_threshold) {
    const Expr eligible = scores > *detections.score_threshold;
    candidates = eligible.cast(DType::kInt64).sum({1}).flatten();
    places = as_extent(max(candidates.reduce(Fn::kMax, {0}), 0));
    // Compared anew, so that the sort reads only the scores.
    scores = select(scores > *detections.score_threshold, scores,
                    -std::numeric_limits<double>::infinity());
  }
  const Contests all{
      .edges = edges_of(detections.boxes, detections.centered),
      .ranking = arg_sort(scores, true, places) + scores.positions(0) / classes * boxes,
      .candidates = candidates,
      .most = detections.most,
      .threshold = detections.overlap_threshold,
  };
  const Expr zero = candidates.like(0);
  const std::vector<Expr> result =
      iterate(scores.builder(), ceil_div(places, kBlock),
              {zero.broadcast({contests, 0}), zero.broadcast({contests})},
              [&](const Iteration& at) { return play_block(all, at); });

  const Expr winners = result[0];
  const Expr taken =
      positions_where((winners.positions(1) < result[1].placed_at(0, 2)).flatten()).placed_at(0, 2);
  const Expr contest = taken / max(winners.extent(1), 1);
  const Expr image = contest / classes;
  return concat({image, contest % classes, winners.flatten().take(0, taken) - image * boxes}, 1);
}

}  // namespace ingot::onnx
