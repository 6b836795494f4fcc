#include "codegen/kernels/attention_head.h"

#include <algorithm>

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

Expr AttentionHead::score(Expr row, Expr key, const Lanes& active, Expr product) const {
  return along_keys(anchor_.scores, {row, key, 0}, active, product);
}

Expr AttentionHead::weight(Expr row, Expr key, const Lanes& active, Expr probability) const {
  return along_keys(anchor_.weights, {row, key, 0}, active, probability);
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

}  // namespace ingot::codegen
