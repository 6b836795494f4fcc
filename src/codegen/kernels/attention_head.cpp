#include "codegen/kernels/attention_head.h"

#include <algorithm>

#include "codegen/vector_math.h"

namespace ingot::codegen {
namespace {

using graph::Body;
using graph::Term;

bool moves_along(const Body& body, std::size_t axis) {
  return std::ranges::any_of(body.terms, [&](const Term& term) {
    return term.has_access() && term.operand.access.strides[axis] != 0;
  });
}

void prefetch(Ptr first, const Dim& count) {
  const auto known = static_cast<int>(count.bounds().min);
  for (int i = 0; i < known; i += kFloatsInALine) (first + i).prefetch_to_level2();
}

// Whether it is the anchor, at least where that is not NaN, which PyTorch replaces by 0.
bool keeps_numbers(const Body& body) {
  const auto argument = [&](const Term& term, int index) -> const Term& {
    return body.terms[term.arguments[index]];
  };
  const auto applies = [](const Term& term, graph::Fn fn) {
    return term.kind == Term::Kind::kApply && term.fn == fn;
  };
  const auto is_anchor = [](const Term& term) { return term.kind == Term::Kind::kAnchor; };
  const Term& last = body.terms.back();
  if (!applies(last, graph::Fn::kSelect)) return is_anchor(last);
  if (!is_anchor(argument(last, 2)) || !applies(argument(last, 0), graph::Fn::kNot)) return false;
  const Term& test = argument(argument(last, 0), 0);
  return applies(test, graph::Fn::kEqual) && is_anchor(argument(test, 0)) &&
         is_anchor(argument(test, 1));
}

}  // namespace

AttentionHead::AttentionHead(Task& task, const graph::Stage& stage, int lanes, Exprs batch)
    : task_(task),
      stage_(stage),
      anchor_(std::get<graph::AttentionAnchor>(stage.anchor)),
      lanes_(lanes),
      batch_(std::move(batch)) {}

Expr AttentionHead::along_channels(const Body& body, const Exprs& position,
                                   const Lanes& active) const {
  return splat(evaluate(task_, body, {joined(batch_, position), active}), lanes_);
}

Expr AttentionHead::along_keys(const Body& body, const Exprs& position, const Lanes& active,
                               const std::optional<Expr>& anchor) const {
  const Span span{joined(batch_, position), active, batch_.size() + 1};
  return splat(evaluate(task_, body, span, anchor), lanes_);
}

Expr AttentionHead::query(Expr row, Expr channel, const Lanes& active) const {
  return along_channels(anchor_.queries, {row, 0, channel}, active);
}

Expr AttentionHead::key(Expr key, Expr channel, const Lanes& active) const {
  return along_channels(anchor_.keys, {0, key, channel}, active);
}

Expr AttentionHead::value(Expr key, Expr channel, const Lanes& active) const {
  return along_channels(anchor_.values, {0, key, channel}, active);
}

void AttentionHead::finish(Expr row, Expr channel, const Lanes& active, Expr result) const {
  codegen::finish(task_, stage_, {joined(batch_, {row, channel}), active}, result);
}

bool AttentionHead::has_transposed_keys() const {
  return std::ranges::any_of(anchor_.keys.terms, [&](const Term& term) {
    return term.kind == Term::Kind::kLoad && term.operand.access.strides.end()[-2] == 1;
  });
}

Expr AttentionHead::channel_of_keys(Expr first_key, Expr channel, const Lanes& active) const {
  return along_keys(anchor_.keys, {0, first_key, channel}, active);
}

Expr AttentionHead::group() const {
  Expr number = 0;
  for (std::size_t axis = 0; axis < batch_.size(); ++axis) {
    if (!moves_along(anchor_.keys, axis) && !moves_along(anchor_.values, axis)) continue;
    number = number * task_(stage_.shape[axis]) + batch_[axis];
  }
  return number;
}

void AttentionHead::prefetch_next(const Body& body, Expr row, Expr key, const Dim& channels) const {
  Exprs position = joined(batch_, {row, key});
  position[batch_.size() - 1] = batch_.back() + 1;
  for (const Term& term : body.terms) {
    if (term.kind != Term::Kind::kLoad || !term.lookups.empty()) continue;
    const Dims& strides = term.operand.access.strides;
    if (strides.back() != 1 || (strides.end()[-2] == 0 && strides.end()[-3] == 0)) continue;
    prefetch(task_.input(term.operand.buffer) + offset_of(task_, term.operand.access, position),
             channels);
  }
}

void AttentionHead::prefetch_next_query_and_key(Expr index) const {
  prefetch_next(anchor_.queries, index, 0, anchor_.depth);
  prefetch_next(anchor_.keys, 0, index, anchor_.depth);
}

void AttentionHead::prefetch_result_and_next_value(Expr index) const {
  const Dim& channels = stage_.shape.back();
  prefetch(task_.output() + offset_of(task_, stage_.store, joined(batch_, {index})), channels);
  prefetch_next(anchor_.values, 0, index, channels);
}

// All of a row's scores are there before its softmax begins, so masks, NaN and infinity give what
// they give in a kernel of its own.
Exprs AttentionHead::weigh(const Exprs& rows, Ptr products, Expr stride, Expr may_defer) const {
  const auto count = static_cast<int>(rows.size());
  using Step = std::function<Expr(int row, Expr key, const Lanes&, Expr x)>;
  const auto replace_each = [&](const Dim& length, const Step& step) {
    vector_loop(0, task_(length), lanes_, divides(lanes_, length),
                [&](Expr key, const Lanes& active) {
                  Exprs results;
                  for (int r = 0; r < count; ++r) {
                    const Expr x = (products + (r * stride + key)).load({lanes_});
                    results.push_back(step(r, key, active, x));
                  }
                  for (int r = 0; r < count; ++r) {
                    (products + (r * stride + key)).store(results[r], {lanes_});
                  }
                });
  };

  // The maximum passes over a NaN, which reaches the sum anyway.
  const graph::Scalar lowest = graph::identity_of(graph::Fn::kMax, DType::kFloat32);
  const std::vector<Var> peaks = accumulators(count, lowest, lanes_);
  replace_each(anchor_.length, [&](int r, Expr key, const Lanes& active, Expr product) {
    Expr score = along_keys(anchor_.scores, {rows[r], key, 0}, active, product);
    if (active.mask) score = select(*active.mask, score, Expr(lowest));
    peaks[r].set(max(score, peaks[r].get()));
    return score;
  });
  for (const Var& peak : peaks) {
    peak.set(fold_lanes(peak.get(), [](Expr a, Expr b) { return max(a, b); }));
  }

  const std::vector<Var> sums = accumulators(count, graph::Scalar{DType::kFloat32}, lanes_);
  replace_each(rounded_up(anchor_.length, lanes_), [&](int r, Expr key, const Lanes&, Expr score) {
    // This pass alone takes long enough to hide the fetching of the next rows.
    (products + ((count + r) * stride + key)).prefetch_to_level1();
    const Expr power = exp_for_weights(score - peaks[r].get());
    sums[r].set(sums[r].get() + power);
    return power;
  });

  Exprs scales;
  Expr defers = keeps_numbers(anchor_.weights) ? may_defer : convert(0, DType::kBool);
  for (const Var& sum : sums) {
    scales.push_back(1 / fold_lanes(sum.get(), std::plus<>()));
    defers = defers & (scales.back() <= 1);  // Not so if there is a NaN, or no key.
  }
  when(~defers, [&] {
    replace_each(anchor_.length, [&](int r, Expr key, const Lanes& active, Expr power) {
      return along_keys(anchor_.weights, {rows[r], key, 0}, active, power * scales[r]);
    });
  });
  for (Expr& scale : scales) scale = select(defers, scale, 1);
  return scales;
}

}  // namespace ingot::codegen
