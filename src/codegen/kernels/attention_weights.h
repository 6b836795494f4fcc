// The softmax between attention's two products. All of a row's scores are there before it begins,
// so masks, NaN and infinity give what they give in a kernel of its own.
#pragma once

#include "codegen/kernels/attention_head.h"

namespace ingot::codegen {

/// The products of a few rows with all the keys. They are worked on together, to hide latency.
struct ScoreRows {
  Exprs rows;
  Ptr start;
  Expr stride;  ///< It leaves room for whole vectors.
};

/// What is left to do about weights that were not quite finished.
struct Shortcuts {
  Exprs scales;    ///< For each row, what its results must still be multiplied by.
  Expr live_keys;  ///< The weights of all the later keys are 0.
};

/// Turns the products into weights, in place. Unless the values are `tame`, so that no sum of them
/// is infinite or NaN, there are no shortcuts: the scales are 1 and every key is live.
Shortcuts weigh(Task& task, const graph::AttentionAnchor& anchor, const AttentionHead& head,
                int lanes, const ScoreRows& products, Expr tame);

}  // namespace ingot::codegen
