// What the two ways of computing attention have in common.
#pragma once

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {

inline constexpr int kFloatsInALine = 16;

/// The operands of an attention stage at one position of its batch axes. Each comes as a whole
/// vector along the channels, unless it says otherwise. Inactive lanes may hold anything.
class AttentionHead {
 public:
  AttentionHead(Task& task, const graph::Stage& stage, int lanes, Exprs batch);

  [[nodiscard]] Expr query(Expr row, Expr channel, const Lanes& active) const;
  [[nodiscard]] Expr key(Expr key, Expr channel, const Lanes& active) const;
  [[nodiscard]] Expr value(Expr key, Expr channel, const Lanes& active) const;
  void finish(Expr row, Expr channel, const Lanes& active, Expr result) const;

  /// Whether memory holds the keys by channel, so that `channel_of_keys` is the quick way to them.
  [[nodiscard]] bool has_transposed_keys() const;
  [[nodiscard]] Expr channel_of_keys(Expr first_key, Expr channel, const Lanes& active) const;

  // Along the keys: what the softmax takes, and what is made of its result.
  [[nodiscard]] Expr score(Expr row, Expr key, const Lanes& active, Expr product) const;
  [[nodiscard]] Expr weight(Expr row, Expr key, const Lanes& active, Expr probability) const;

  /// A number that is the same for the heads of a group, which share their keys and values.
  [[nodiscard]] Expr group() const;

  // "Next" means of the next head. Any index is safe.
  void prefetch_next_query_and_key(Expr index) const;
  void prefetch_result_and_next_value(Expr index) const;

 private:
  [[nodiscard]] Expr along_channels(const graph::Body& body, const Exprs& position,
                                    const Lanes& active) const;
  [[nodiscard]] Expr along_keys(const graph::Body& body, const Exprs& position, const Lanes& active,
                                const std::optional<Expr>& anchor = {}) const;
  void prefetch_next(const graph::Body& body, Expr row, Expr key, const Dim& channels) const;

  Task& task_;
  const graph::Stage& stage_;
  const graph::AttentionAnchor& anchor_;
  int lanes_;
  Exprs batch_;
};

inline Dim rounded_up(const Dim& extent, std::int64_t step) {
  return ceil_div(extent, step) * step;
}

/// Packs the keys and values, which many rows repay.
void emit_attention_in_tiles(StageContext& context, const graph::AttentionAnchor& anchor);
/// Reads them where they are, once for each row.
void emit_attention_by_rows(StageContext& context);

}  // namespace ingot::codegen
