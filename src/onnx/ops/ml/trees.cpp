// Ensembles of decision trees: reading and checking them.
#include <algorithm>
#include <array>
#include <cmath>
#include <functional>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/ops/ml/ensemble.h"
#include "onnx/ops/ml/scores.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

using Test = Ensemble::Test;
using Reals = std::vector<double>;

constexpr std::int64_t kMostTargets = 1 << 24;

/// Numbered as in TreeEnsemble.
enum class Aggregate : std::uint8_t { kAverage, kSum, kMin, kMax };

/// Borrows a list, which may be long. One that is absent is empty.
template <typename T>
std::span<const T> list_of(Node& node, std::string_view name) {
  const auto* list = node.find<std::vector<T>>(name);
  return list != nullptr ? std::span(*list) : std::span<const T>();
}

std::span<const std::int64_t> integers_of(Node& node, std::string_view name, std::size_t length) {
  const auto list = list_of<std::int64_t>(node, name);
  check_length(name, list.size(), length);
  return list;
}

Reals tensor_elements(Node& node, std::string_view name) {
  const auto* tensor = node.find<Tensor>(name);
  if (tensor == nullptr) return {};
  if (tensor->dtype() == DType::kBytes) {
    fail(Code::kInvalidArgument, "attribute '{}' must hold numbers", name);
  }
  Reals elements(tensor->element_count());
  for (std::size_t i = 0; i < elements.size(); ++i) {
    elements[i] = graph::load(*tensor, i).to_double();
  }
  return elements;
}

/// A list of floats, or from opset 3 on its twin that is a tensor.
Reals reals_of(Node& node, const std::string& name) {
  const auto floats = list_of<float>(node, name);
  Reals precise = node.opset() >= 3 ? tensor_elements(node, name + "_as_tensor") : Reals();
  if (floats.empty()) return precise;
  if (!precise.empty()) {
    fail(Code::kInvalidArgument, "only one of '{0}' and '{0}_as_tensor' may be given", name);
  }
  return {floats.begin(), floats.end()};
}

std::int64_t in_range(std::int64_t value, std::int64_t end, std::string_view name) {
  if (value < 0 || value >= end) {
    fail(Code::kInvalidArgument, "'{}' has the value {}, which is outside [0, {})", name, value,
         end);
  }
  return value;
}

std::int64_t checked_targets(std::int64_t count) {
  if (count < 1) fail(Code::kInvalidArgument, "'n_targets' must be given, and be positive");
  if (count > kMostTargets) {
    fail(Code::kUnsupported, "there are {} targets, and the limit is {}", count, kMostTargets);
  }
  return count;
}

/// Sets what both forms of the operator say alike of the branches among `nodes`.
void read_tests(Node& node, const Reals& thresholds, std::span<Ensemble::TreeNode> nodes) {
  constexpr std::string_view kTracks = "nodes_missing_value_tracks_true";
  const auto features = integers_of(node, "nodes_featureids", nodes.size());
  const auto tracks = list_of<std::int64_t>(node, kTracks);
  if (!tracks.empty()) check_length(kTracks, tracks.size(), nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].test == Test::kLeaf) continue;
    nodes[i].feature = in_range(features[i], INGOT_MAX_EXTENT, "nodes_featureids");
    nodes[i].threshold = thresholds[i];
    nodes[i].true_if_nan = !tracks.empty() && tracks[i] != 0;
  }
  node.ignore("nodes_hitrates");  // A hint for speed.
}

Test test_named(std::string_view mode) {
  static constexpr auto kModes = std::to_array<std::string_view>(
      {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ"});
  if (mode == "LEAF") return Test::kLeaf;
  const auto* found = std::ranges::find(kModes, mode);
  if (found == kModes.end()) {
    fail(Code::kInvalidArgument, "'nodes_modes' has {:?}, but each must be one of: LEAF, {}", mode,
         fmt::join(kModes, ", "));
  }
  return static_cast<Test>(found - kModes.begin());
}

/// Finds a node's position from the number of its tree and its own.
class NodeIndex {
 public:
  NodeIndex(std::span<const std::int64_t> trees, std::span<const std::int64_t> ids) {
    entries_.reserve(ids.size());
    for (std::size_t i = 0; i < ids.size(); ++i) entries_.push_back({{trees[i], ids[i]}, i});
    std::ranges::sort(entries_, {}, &Entry::name);
    const auto twice = std::ranges::adjacent_find(entries_, {}, &Entry::name);
    if (twice != entries_.end()) {
      fail(Code::kInvalidArgument, "tree {} has two nodes numbered {}", twice->name.first,
           twice->name.second);
    }
  }

  [[nodiscard]] std::size_t find(std::int64_t tree, std::int64_t id) const {
    const Name name(tree, id);
    const auto found = std::ranges::lower_bound(entries_, name, {}, &Entry::name);
    if (found == entries_.end() || found->name != name) {
      fail(Code::kInvalidArgument, "node {} of tree {} is referred to, but does not exist", id,
           tree);
    }
    return found->position;
  }

  /// A tree's root is the node that it lists first.
  [[nodiscard]] std::vector<std::size_t> roots() const {
    std::vector<std::size_t> roots;
    for (std::size_t i = 0; i < entries_.size(); ++i) {
      const Entry& entry = entries_[i];
      if (i == 0 || entry.name.first != entries_[i - 1].name.first) roots.push_back(entry.position);
      roots.back() = std::min(roots.back(), entry.position);
    }
    return roots;
  }

 private:
  using Name = std::pair<std::int64_t, std::int64_t>;
  struct Entry {
    Name name;
    std::size_t position;
  };

  std::vector<Entry> entries_;
};

void read_votes(Node& node, const std::string& prefix, const NodeIndex& index, Ensemble& ensemble) {
  const Reals weights = reals_of(node, prefix + "_weights");
  const std::string targets_name = prefix + "_ids";
  const auto targets = integers_of(node, targets_name, weights.size());
  const auto trees = integers_of(node, prefix + "_treeids", weights.size());
  const auto ids = integers_of(node, prefix + "_nodeids", weights.size());

  std::vector<std::size_t> voters(weights.size());
  for (std::size_t i = 0; i < voters.size(); ++i) {
    const bool as_before = i > 0 && trees[i] == trees[i - 1] && ids[i] == ids[i - 1];
    voters[i] = as_before ? voters[i - 1] : index.find(trees[i], ids[i]);
    ++ensemble.nodes[voters[i]].count;
  }
  std::size_t first = 0;
  for (Ensemble::TreeNode& voter : ensemble.nodes) {
    voter.first = first;
    first += std::exchange(voter.count, 0);
  }
  ensemble.votes.resize(weights.size());
  for (std::size_t i = 0; i < voters.size(); ++i) {
    Ensemble::TreeNode& voter = ensemble.nodes[voters[i]];
    ensemble.votes[voter.first + voter.count++] = {
        in_range(targets[i], ensemble.targets, targets_name), weights[i]};
  }
}

/// The form of the classifier and the regressor, whose votes' attributes start with `prefix`.
Ensemble read_numbered_trees(Node& node, const std::string& prefix, std::int64_t targets) {
  const auto modes = list_of<std::string>(node, "nodes_modes");
  const auto trees = integers_of(node, "nodes_treeids", modes.size());
  const NodeIndex index(trees, integers_of(node, "nodes_nodeids", modes.size()));
  const auto if_true = integers_of(node, "nodes_truenodeids", modes.size());
  const auto if_false = integers_of(node, "nodes_falsenodeids", modes.size());
  const Reals thresholds = reals_of(node, "nodes_values");
  check_length("nodes_values", thresholds.size(), modes.size());
  if (node.opset() >= 3) node.ignore("nodes_hitrates_as_tensor");

  Ensemble ensemble{.roots = index.roots(), .targets = checked_targets(targets)};
  ensemble.nodes.resize(modes.size());
  for (std::size_t i = 0; i < modes.size(); ++i) {
    Ensemble::TreeNode& each = ensemble.nodes[i];
    each.test = test_named(modes[i]);
    if (each.test == Test::kLeaf) continue;
    each.if_true = index.find(trees[i], if_true[i]);
    each.if_false = index.find(trees[i], if_false[i]);
  }
  read_tests(node, thresholds, ensemble.nodes);
  read_votes(node, prefix, index, ensemble);
  return ensemble;
}

/// Hands out the sets, each of which a NaN ends.
void read_members(Node& node, Ensemble& ensemble) {
  ensemble.members = tensor_elements(node, "membership_values");
  const Reals& members = ensemble.members;
  std::size_t next = 0;
  for (Ensemble::TreeNode& each : ensemble.nodes) {
    if (each.test != Test::kMember) continue;
    if (next >= members.size()) {
      fail(Code::kInvalidArgument, "'membership_values' has fewer sets than nodes that need one");
    }
    each.first = next;
    while (next < members.size() && !std::isnan(members[next])) ++next;
    each.count = next++ - each.first;
  }
  if (next < members.size()) {
    fail(Code::kInvalidArgument, "'membership_values' has more sets than nodes that need one");
  }
}

/// The form of TreeEnsemble. Its leaves go after its branches.
Ensemble read_listed_trees(Node& node) {
  const Reals modes = tensor_elements(node, "nodes_modes");
  const Reals thresholds = tensor_elements(node, "nodes_splits");
  check_length("nodes_splits", thresholds.size(), modes.size());
  const Reals weights = tensor_elements(node, "leaf_weights");
  const auto targets = integers_of(node, "leaf_targetids", weights.size());
  const auto branches = std::ssize(modes);

  Ensemble ensemble{.targets = checked_targets(node.integer("n_targets", 0))};
  ensemble.nodes.resize(modes.size() + weights.size());
  for (std::size_t i = 0; i < modes.size(); ++i) {
    const std::int64_t mode = graph::Scalar::from_real(DType::kInt64, modes[i]).integer;
    ensemble.nodes[i].test =
        static_cast<Test>(in_range(mode, static_cast<int>(Test::kLeaf), "nodes_modes"));
  }
  const auto read_children = [&](std::string_view ids_name, std::string_view flags_name,
                                 std::size_t Ensemble::TreeNode::* child) {
    const auto ids = integers_of(node, ids_name, modes.size());
    const auto is_leaf = integers_of(node, flags_name, modes.size());
    for (std::size_t i = 0; i < modes.size(); ++i) {
      ensemble.nodes[i].*child = is_leaf[i] != 0
                                     ? branches + in_range(ids[i], std::ssize(weights), ids_name)
                                     : in_range(ids[i], branches, ids_name);
    }
  };
  read_children("nodes_truenodeids", "nodes_trueleafs", &Ensemble::TreeNode::if_true);
  read_children("nodes_falsenodeids", "nodes_falseleafs", &Ensemble::TreeNode::if_false);
  read_tests(node, thresholds, std::span(ensemble.nodes).first(modes.size()));
  read_members(node, ensemble);

  for (std::size_t i = 0; i < weights.size(); ++i) {
    ensemble.nodes[modes.size() + i] = {.first = i, .count = 1};
    ensemble.votes.push_back(
        {in_range(targets[i], ensemble.targets, "leaf_targetids"), weights[i]});
  }
  for (const std::int64_t root : node.required<Integers>("tree_roots")) {
    ensemble.roots.push_back(in_range(root, branches, "tree_roots"));
  }
  return ensemble;
}

/// Integers become float32, as they do in the libraries that train trees.
Expr aggregated(const Ensemble& ensemble, Aggregate aggregate, Expr x) {
  if (x.dtype() != DType::kFloat64) x = x.cast(DType::kFloat32);
  if (aggregate == Aggregate::kMin) return evaluate(ensemble, Fn::kMin, x);
  if (aggregate == Aggregate::kMax) return evaluate(ensemble, Fn::kMax, x);
  const Expr sum = evaluate(ensemble, Fn::kAdd, x);
  return aggregate == Aggregate::kSum || ensemble.roots.empty() ? sum : sum / ensemble.roots.size();
}

/// As float32, which is the first time that the totals are rounded to it.
Expr plus_base(const Node& node, Expr totals, const Reals& base) {
  if (base.empty()) return totals.cast(DType::kFloat32);
  check_length("base_values", base.size(), totals.extent(1).offset());
  const Tensor tensor(DType::kFloat64, {std::ssize(base)});
  std::ranges::copy(base, tensor.elements<double>().begin());
  return (totals + node.wrap(node.builder().constant(tensor))).cast(DType::kFloat32);
}

Outputs tree_ensemble(Node& node) {
  const Expr x = node.float_input(0, 2);
  const auto numbered = [&](std::string_view name, auto fallback, auto last) {
    const std::int64_t value = node.integer(name, static_cast<int>(fallback));
    return static_cast<decltype(last)>(in_range(value, static_cast<int>(last) + 1, name));
  };
  const Expr totals = aggregated(read_listed_trees(node),
                                 numbered("aggregate_function", Aggregate::kSum, Aggregate::kMax),
                                 feature_rows(node));
  return transformed(totals.cast(x.widened().dtype()),
                     numbered("post_transform", PostTransform::kNone, PostTransform::kProbit))
      .cast(x.dtype());
}

/// For its `decision_leaf` and `decision_path`, skl2onnx repeats a leaf's one vote for each class,
/// and relies on ONNX Runtime to read only the first.
void drop_repeated_votes(Ensemble& ensemble) {
  for (Ensemble::TreeNode& leaf : ensemble.nodes) {
    const auto votes = ensemble.votes_of(leaf);
    if (std::ranges::adjacent_find(votes, std::not_equal_to()) == votes.end()) {
      leaf.count = std::min<std::size_t>(leaf.count, 1);
    }
  }
}

Outputs tree_ensemble_regressor(Node& node) {
  const auto name = node.choice("aggregate_function", {"SUM", "AVERAGE", "MIN", "MAX"});
  const Aggregate aggregate = name == "SUM"       ? Aggregate::kSum
                              : name == "AVERAGE" ? Aggregate::kAverage
                              : name == "MIN"     ? Aggregate::kMin
                                                  : Aggregate::kMax;
  Ensemble ensemble = read_numbered_trees(node, "target", node.integer("n_targets", 0));
  if (ensemble.targets == 1) drop_repeated_votes(ensemble);
  const Expr totals = aggregated(ensemble, aggregate, feature_rows(node));
  return transformed(plus_base(node, totals, reals_of(node, "base_values")),
                     post_transform_of(node));
}

Outputs tree_ensemble_classifier(Node& node) {
  const Labels labels = class_labels(node, "classlabels_int64s");
  const PostTransform transform = post_transform_of(node);
  Ensemble ensemble = read_numbered_trees(node, "class", count_of(labels));
  Reals base = reals_of(node, "base_values");
  const auto all_votes = [&](const auto& holds) {
    return std::ranges::all_of(ensemble.votes, holds);
  };
  const auto all_for = [&](std::int64_t target) {
    return ensemble.targets == 2 &&
           all_votes([&](const auto& vote) { return vote.target == target; });
  };
  // Nothing but the weights' signs tells a forest's probabilities from a booster's margins.
  const bool is_probability =
      (transform == PostTransform::kNone || transform == PostTransform::kProbit) &&
      all_votes([](const auto& vote) { return vote.weight >= 0; });
  const auto label_by = [&](Expr score) {
    return labels_at(node, labels, score > (is_probability ? 0.5 : 0.0));
  };

  // Exporters give two classes one score, which is the second class's but is filed under the first.
  if (all_for(0)) {
    ensemble.targets = 1;
    if (base.size() == 2) base.pop_back();
    const Expr score =
        plus_base(node, aggregated(ensemble, Aggregate::kSum, feature_rows(node)), base);
    return {label_by(score), both_classes(node, score, transform, is_probability)};
  }
  if (ensemble.targets == 2 && base.size() == 1) base.push_back(0);
  const Expr scores =
      plus_base(node, aggregated(ensemble, Aggregate::kSum, feature_rows(node)), base);
  return {all_for(1) ? label_by(scores.slice(1, 1, 1)) : best_labels(node, labels, scores),
          transformed(scores, transform)};
}

constexpr auto kOperators = std::to_array<Operator>({
    {"TreeEnsemble", tree_ensemble},
    {"TreeEnsembleClassifier", tree_ensemble_classifier,
     "Two classes with one score follow [the exporters' "
     "convention](classical-models.md#two-classes)."},
    {"TreeEnsembleRegressor", tree_ensemble_regressor,
     "With one target, a leaf whose votes are all equal votes once, as in ONNX Runtime."},
});

}  // namespace

Operators ml_trees_operators() { return kOperators; }

}  // namespace ingot::onnx
