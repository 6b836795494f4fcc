// What the classifiers and regressors share: their input, their labels and their last step.
#pragma once

#include <string_view>

#include "onnx/node.h"

namespace ingot::onnx {

/// Input 0 as [rows, features]. A vector is one row.
Expr feature_rows(Node& node);

/// The constant [rows, the rest]. `name` is the attribute that `elements` came from.
Expr matrix_of(const Node& node, std::string_view name, const Floats& elements, std::int64_t rows);

/// Numbered as in TreeEnsemble.
enum class PostTransform : std::uint8_t { kNone, kSoftmax, kLogistic, kSoftmaxZero, kProbit };

/// The attribute "post_transform", where it is a string.
PostTransform post_transform_of(Node& node);
/// `scores` is [rows, classes].
Expr transformed(Expr scores, PostTransform transform);

/// The transformed [rows, 2] for the second class's `score` [rows, 1]. The first class gets its
/// negative, or its complement if it is a probability. Only kNone leaves that to the caller.
Expr both_classes(const Node& node, Expr score, PostTransform transform, bool is_probability);

/// The labels in the attribute `integers_name` or in "classlabels_strings".
Labels class_labels(Node& node, std::string_view integers_name);
std::int64_t count_of(const Labels& labels);
/// The labels at `positions` [rows, 1], as a vector.
Datum labels_at(const Node& node, const Labels& labels, Expr positions);
/// The label of each row's highest score, or of the first such. With a lone label of 1, which is
/// an old way to say "0 or 1", the score's sign decides.
Datum best_labels(const Node& node, const Labels& labels, Expr scores);

}  // namespace ingot::onnx
