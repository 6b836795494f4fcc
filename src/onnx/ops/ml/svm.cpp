// Support vector machines, as LIBSVM defines them.
#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/ops/arg_extremum.h"
#include "onnx/ops/ml/scores.h"
#include "onnx/ops/squared_distances.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Floats floats_of(Node& node, std::string_view name) {
  const auto* list = node.find<Floats>(name);
  return list != nullptr ? *list : Floats();
}

/// The kernel function of each row and each of `count` support vectors. A model without any is
/// linear in the rows themselves, so they are the result.
Expr kernel_values(Node& node, std::int64_t count) {
  const Expr x = feature_rows(node).cast(DType::kFloat32);
  const std::string_view kind = node.choice("kernel_type", {"LINEAR", "POLY", "RBF", "SIGMOID"});
  const Floats elements = floats_of(node, "support_vectors");
  Floats parameters = floats_of(node, "kernel_params");
  if (count == 0) return x;
  if (parameters.empty()) parameters.resize(3);
  check_length("kernel_params", parameters.size(), 3);
  const double gamma = parameters[0];
  const double offset = parameters[1];
  const double degree = parameters[2];

  const Expr vectors = matrix_of(node, "support_vectors", elements, count);
  if (kind == "RBF") return exp(squared_distances(x, vectors) * -gamma);
  const Expr products = matmul(x, vectors.transpose({1, 0}));
  if (kind == "LINEAR") return products;
  const Expr shifted = products * gamma + offset;
  return kind == "POLY" ? pow(shifted, degree) : shifted.apply(Fn::kTanh);
}

/// `targets` linear functions of `x`, which share one intercept.
Expr weighted(Node& node, Expr x, std::int64_t targets) {
  const Expr weights = matrix_of(node, "coefficients", floats_of(node, "coefficients"), targets);
  const auto rho = node.required<Floats>("rho");
  if (rho.empty()) fail(Code::kInvalidArgument, "'rho' is empty");
  return matmul(x, weights.transpose({1, 0})) + rho.front();
}

Outputs svm_regressor(Node& node) {
  Expr score = weighted(node, kernel_values(node, node.integer("n_supports", 0)), 1);
  if (node.flag("one_class")) score = select(score > 0, score.like(1), -1);
  return transformed(score, post_transform_of(node));
}

/// One contest for each pair of classes i < j, in the order (0, 1), (0, 2), ..., (1, 2), ...
class Contests {
 public:
  Contests(const Node& node, std::int64_t classes) : node_(&node), classes_(classes) {}

  [[nodiscard]] std::int64_t count() const { return classes_ * (classes_ - 1) / 2; }

  /// [rows, contests], positive where i wins. The vectors of a class have one coefficient for
  /// each other class, so all classes make one batched product once they are padded to one size.
  [[nodiscard]] Expr decisions(Expr kernels, const Integers& sizes,
                               const Floats& coefficients) const {
    const std::int64_t vectors = kernels.extent(1).offset();
    const std::int64_t others = classes_ - 1;
    const std::int64_t largest = std::ranges::max(sizes);
    check_length("coefficients", coefficients.size(), others * vectors);
    if (classes_ == 2) return matmul(kernels, node_->vector(coefficients).reshape({vectors, 1}));

    Integers members(classes_ * largest);
    Floats weights(members.size() * others);
    std::int64_t vector = 0;
    for (std::int64_t i = 0; i < classes_; ++i) {
      for (std::int64_t at = i * largest; at < i * largest + sizes[i]; ++at, ++vector) {
        members[at] = vector;
        for (std::int64_t other = 0; other < others; ++other) {
          weights[at * others + other] = coefficients[other * vectors + vector];
        }
      }
    }

    const Expr by_class = kernels.take(1, node_->vector(members).reshape({classes_, largest}));
    const Expr halves = matmul(by_class.transpose({1, 0, 2}),
                               node_->vector(weights).reshape({classes_, largest, others}))
                            .transpose({1, 0, 2})
                            .reshape({kernels.extent(0), classes_ * others});
    Integers of_first;
    Integers of_second;
    for (std::int64_t i = 0; i < classes_; ++i) {
      for (std::int64_t j = i + 1; j < classes_; ++j) {
        of_first.push_back(i * others + j - 1);
        of_second.push_back(j * others + i);
      }
    }
    return halves.take(1, node_->vector(of_first)) + halves.take(1, node_->vector(of_second));
  }

  /// For `shares` [rows, contests] of i, what each class gets against each other:
  /// [rows, classes, classes], with zeros on the diagonal.
  [[nodiscard]] Expr table(Expr shares) const {
    Integers contests(classes_ * classes_);
    std::int64_t next = 0;
    for (std::int64_t i = 0; i < classes_; ++i) {
      for (std::int64_t j = i + 1; j < classes_; ++j) {
        contests[i * classes_ + j] = contests[j * classes_ + i] = next++;
      }
    }
    const Expr share = shares.take(1, node_->vector(contests).reshape({classes_, classes_}));
    const Expr own = share.positions(1);
    const Expr other = share.positions(2);
    return select(own < other, share, select(own > other, 1 - share, 0));
  }

 private:
  const Node* node_;
  std::int64_t classes_;
};

Expr times(Expr matrices, Expr vectors) {
  const Dims& shape = vectors.shape();
  return (matrices * vectors.reshape({shape[0], 1, shape[1]})).sum({2}).squeeze({2});
}

/// One pass of coordinate descent on p'Qp, for `p` [rows, classes] whose rows sum to 1.
Expr improved(Expr q, Expr p) {
  graph::Builder& builder = p.builder();
  const auto step = [&](graph::Builder& into, std::span<graph::Value* const> parameters) {
    const Expr t(into, parameters[0]);
    const Expr old_p(into, parameters[1]);
    const Expr qp(into, parameters[2]);
    const Expr row = Expr(into, q.value()).take(1, t);
    const Expr at = t.reshape({1});
    const Expr change = ((old_p * qp).sum({1}) - qp.take(1, at)) / row.take(1, at);
    const Expr new_p = select(equal(old_p.positions(1), t), old_p + change, old_p);
    return Values{into.scalar(DType::kBool, 1), (new_p / (1 + change)).value(),
                  ((qp + change * row) / (1 + change)).value()};
  };
  return {builder, builder.loop(builder.dim(p.extent(1)), builder.scalar(DType::kBool, 1),
                                {p.value(), times(q, p).value()}, step)[0]};
}

/// The classes' probabilities from those of their contests, by the second method of Wu, Lin and
/// Weng. LIBSVM stops well short of the optimum, so each row stops exactly where it would.
Expr coupled(Expr pairwise) {
  constexpr int kMostPasses = 100;
  const double classes = static_cast<double>(pairwise.extent(1).offset());
  const double tolerance = 0.005 / classes;
  const Expr reversed = pairwise.transpose({0, 2, 1});
  const Expr q = select(equal(pairwise.positions(1), pairwise.positions(2)),
                        (reversed * reversed).sum({2}), -reversed * pairwise);
  const auto pass = [&](graph::Builder& into, std::span<graph::Value* const> parameters) {
    const Expr matrices(into, q.value());
    const Expr p(into, parameters[1]);
    const Expr qp = times(matrices, p);
    const Expr settled = abs(qp - (p * qp).sum({1})).reduce(Fn::kMax, {1}) < tolerance;
    const Expr lost = is_nan(p.sum({1}));
    const Expr going = (!(settled | lost)).cast(DType::kInt32).sum({0}).scalar() > 0;
    return Values{going.value(), select(settled, p, improved(matrices, p)).value()};
  };
  graph::Builder& builder = pairwise.builder();
  const Expr even = pairwise.like(1 / classes).broadcast(pairwise.extents(0, 2));
  return {builder, builder.loop(builder.dim(kMostPasses), builder.scalar(DType::kBool, 1),
                                {even.value()}, pass)[0]};
}

std::int64_t total_of(const Integers& sizes) {
  std::int64_t total = 0;
  for (const std::int64_t size : sizes) {
    if (size < 0 || size > INGOT_MAX_EXTENT - total) {
      fail(Code::kInvalidArgument, "'vectors_per_class' has the impossible count {}", size);
    }
    total += size;
  }
  return total;
}

Outputs svm_classifier(Node& node) {
  const Labels labels = class_labels(node, "classlabels_ints");
  const std::int64_t classes = count_of(labels);
  const PostTransform transform = post_transform_of(node);
  const auto* sizes = node.find<Integers>("vectors_per_class");
  const std::int64_t vectors = sizes != nullptr ? total_of(*sizes) : 0;
  const Expr kernels = kernel_values(node, vectors);
  if (vectors == 0) {
    const Expr scores = weighted(node, kernels, classes);
    return {best_labels(node, labels, scores), transformed(scores, transform)};
  }

  if (classes < 2) fail(Code::kInvalidArgument, "there must be at least two classes");
  check_length("vectors_per_class", sizes->size(), classes);
  const Contests contests(node, classes);
  const auto per_contest = [&](std::string_view name) {
    const Floats list = floats_of(node, name);
    check_length(name, list.size(), contests.count());
    return node.vector(list);
  };
  const Expr rho = per_contest("rho");
  const Expr decisions = contests.decisions(kernels, *sizes, floats_of(node, "coefficients")) + rho;
  const Expr wins = contests.table((decisions > 0).cast(DType::kInt32)).sum({2}).squeeze({2});
  const Datum winners = labels_at(node, labels, arg_extremum(wins, Fn::kMax, 1, false));

  if (floats_of(node, "prob_a").empty() && floats_of(node, "prob_b").empty()) {
    return {winners, classes == 2 ? both_classes(node, decisions, transform, false)
                                  : transformed(decisions, transform)};
  }
  constexpr double kLeast = 1e-7;
  const Expr slope = per_contest("prob_a");
  const Expr chance = (-(decisions * slope + per_contest("prob_b"))).apply(Fn::kSigmoid);
  if (!node.needs_output(1)) return winners;
  return {winners,
          transformed(coupled(contests.table(clamp(chance, kLeast, 1 - kLeast))), transform)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"SVMClassifier", svm_classifier,
     "A server does not batch a model that returns its probabilities, whose loop runs until all "
     "rows have settled."},
    {"SVMRegressor", svm_regressor},
});

}  // namespace

Operators ml_svm_operators() { return kOperators; }

}  // namespace ingot::onnx
