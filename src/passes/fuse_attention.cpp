// Follows a matmul's result through the kernels that alone read it. If they are maps, a softmax,
// more maps and another matmul, they all become one kernel.
#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_set>

#include "graph/fold.h"
#include "graph/gpu_support.h"
#include "graph/identity_view.h"
#include "graph/kernel.h"
#include "graph/rewrite.h"
#include "passes/kernel_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// Each thread packs a whole head's keys and values, which wider ones would not repay.
constexpr double kMaxChannels = 256;
// The body of the keys is emitted once for each lane.
constexpr std::size_t kMaxOperandTerms = 24;

template <typename Anchor>
const Anchor* anchor_of(const Node* node) {
  const Stage* stage = only_stage(node);
  return stage == nullptr ? nullptr : std::get_if<Anchor>(&stage->anchor);
}

const MatMulAnchor* as_product(const Node* node) {
  const auto* matmul = anchor_of<MatMulAnchor>(node);
  // Without a batch axis, or with weights, a matmul is better off alone.
  const bool suits = matmul != nullptr && node->output()->dtype == DType::kFloat32 &&
                     node->output()->rank() > 2 && known_tensor(matmul->b.buffer) == nullptr;
  return suits ? matmul : nullptr;
}

Dims all_but_last(const Dims& shape) { return {shape.begin(), shape.end() - 1}; }

// `operand` as float32, with `strides` in place of its last two.
Body spread(Operand operand, const Dims& strides) {
  Dims& all = operand.access.strides;
  all = joined({all.begin(), all.end() - 2}, strides);
  Body load = Body::load(std::move(operand));
  if (load.dtype() == DType::kFloat32) return load;
  return Body::combine({.kind = Term::Kind::kApply, .fn = Fn::kCast}, {load});
}

// Each extent of `shape` as the factors into which the axes of `other` cut it.
std::optional<std::vector<Dims>> cut_by(const Dims& shape, Dims other) {
  std::erase(other, Dim(1));
  std::vector<Dims> factors(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    Dim rest = shape[axis];
    while (!other.empty() && rest != other.back()) {
      const auto outer = exact_div(rest, other.back());
      if (!outer) break;
      factors[axis].insert(factors[axis].begin(), other.back());
      other.pop_back();
      rest = *outer;
    }
    factors[axis].insert(factors[axis].begin(), rest);
    if (rest == 1) continue;
    const auto left = other.empty() ? std::nullopt : exact_div(other.back(), rest);
    if (!left) return {};
    other.back() = *left;
    if (*left == 1) other.pop_back();
  }
  return other.empty() ? std::optional(factors) : std::nullopt;
}

// For each term, whether its last bit could decide something, as in a comparison or a floor.
std::vector<bool> sensitive_terms(const Body& body) {
  constexpr std::array kSmooth = {Fn::kAdd, Fn::kSub, Fn::kMul, Fn::kDiv, Fn::kTanh, Fn::kSelect};
  std::vector<bool> sensitive(body.terms.size());
  for (std::size_t i = body.terms.size(); i-- > 0;) {
    const Term& term = body.terms[i];
    const bool smooth = term.kind == Term::Kind::kApply && std::ranges::count(kSmooth, term.fn) > 0;
    if (smooth && !sensitive[i]) continue;
    for (const int argument : term.arguments) sensitive[argument] = true;
  }
  return sensitive;
}

// A division is several times as slow, and the softmax rounds far more than this does.
void multiply_by_reciprocals(Body& body) {
  const std::vector<bool> sensitive = sensitive_terms(body);
  Body result;
  std::vector<int> places;
  for (Term term : body.terms) {
    for (int& argument : term.arguments) argument = places[argument];
    if (term.kind == Term::Kind::kApply && term.fn == Fn::kDiv && term.dtype == DType::kFloat32 &&
        !sensitive[places.size()]) {
      const Term& divisor = result.terms[term.arguments[1]];
      if (divisor.kind == Term::Kind::kLiteral &&
          std::isnormal(static_cast<float>(1 / divisor.literal.real))) {
        term.fn = Fn::kMul;
        term.arguments[1] =
            result.merge(Body::literal(Scalar::from_real(term.dtype, 1 / divisor.literal.real)));
      }
    }
    places.push_back(static_cast<int>(result.terms.size()));
    result.terms.push_back(std::move(term));
  }
  body = std::move(result);
}

// What is known of the graph around a chain.
class Surroundings {
 public:
  Surroundings(const Graph& graph, const std::unordered_map<const Value*, int>& uses)
      : graph_(graph) {
    std::unordered_set<const Node*> earlier;
    for (const auto& node : graph.nodes) {
      for (const Value* input : node->inputs) {
        if (uses.at(input) == 1 && earlier.contains(input->producer)) readers_[input] = node.get();
      }
      earlier.insert(node.get());
    }
  }

  // Null unless one node, in the graph that makes `value`, is all that uses it.
  [[nodiscard]] Node* reader_of(const Value* value) const {
    const auto found = readers_.find(value);
    return found == readers_.end() ? nullptr : found->second;
  }

  [[nodiscard]] bool are_equal_at(const Node* place, const Dim& a, const Dim& b) const {
    if (a == b) return true;
    for (auto node = graph_.nodes.begin(); node->get() != place; ++node) {
      const auto* require = (*node)->as<Require>();
      if (require == nullptr || require->any_of.size() != 1) continue;
      const auto& [value, exactly_zero] = require->any_of.front();
      if (exactly_zero && (value == a - b || value == b - a)) return true;
    }
    return false;
  }

 private:
  const Graph& graph_;
  std::unordered_map<const Value*, Node*> readers_;
};

// The kernel so far. Its bodies range over [rows..., length, channel]; the rows' axes are cut as
// finely as any of the kernels needs, which is how heads come apart from batches and groups.
class Chain {
 public:
  Chain(const Surroundings& around, const Node& first) : around_(around), last_(&first) {
    const MatMulAnchor& matmul = *as_product(&first);
    const Dims& shape = only_stage(&first)->shape;
    const Dims& a = matmul.a.access.strides;
    const Dims& b = matmul.b.access.strides;
    rows_ = all_but_last(shape);
    anchor_ = {.queries = spread(matmul.a, {a.end()[-2], 0, a.back()}),
               .keys = spread(matmul.b, {0, b.back(), b.end()[-2]}),
               .scores = Body::anchor(DType::kFloat32),
               .weights = Body::anchor(DType::kFloat32),
               .depth = matmul.depth,
               .length = shape.back()};
    absorb_maps(anchor_.queries, anchor_.depth);
    absorb_maps(anchor_.keys, anchor_.depth);
    merge_sources(sources_, first.sources);
  }

  // If the chain is whole, makes its last node the new kernel.
  void fuse(bool for_gpu) {
    if (!follow_maps(anchor_.scores) || !follow_softmax() || !follow_maps(anchor_.weights)) return;
    Node* node = next();
    if (!follow_product()) return;
    absorb_maps(anchor_.values, n_);
    cut_for_epilogue();
    const bool shared_by_rows =
        !moves_along_rows(anchor_.keys) && !moves_along_rows(anchor_.values);
    if (!shared_by_rows || std::max(anchor_.depth.estimate(), n_.estimate()) > kMaxChannels) return;
    if (for_gpu && !fits_gpu_attention(anchor_.depth, n_)) return;
    multiply_by_reciprocals(anchor_.scores);

    const Dims shape = joined(rows_, {n_});
    set_kernel(*node, {{{shape, anchor_, Body::anchor(DType::kFloat32), Access::dense(shape)}}});
    node->sources = sources_;
  }

 private:
  [[nodiscard]] Node* next() const { return around_.reader_of(last_->output()); }

  std::array<Body*, 5> bodies() {
    return {&anchor_.queries, &anchor_.keys, &anchor_.scores, &anchor_.weights, &anchor_.values};
  }

  [[nodiscard]] bool moves_along_rows(const Body& body) const {
    return std::ranges::any_of(body.terms, [&](const Term& term) {
      return term.has_access() && term.operand.access.strides[rows_.size() - 1] != 0;
    });
  }

  // `factors` may go on past the rows' axes.
  void cut_rows(const std::vector<Dims>& factors) {
    Dims finer;
    for (std::size_t axis = 0; axis < rows_.size(); ++axis) finer = joined(finer, factors[axis]);
    for (Body* body : bodies()) {
      for (Term& term : body->terms) {
        if (!term.has_access()) continue;
        Dims& strides = term.operand.access.strides;
        Dims cut;
        for (std::size_t axis = 0; axis < rows_.size(); ++axis) {
          for (const Dim& step : dense_strides(factors[axis])) cut.push_back(step * strides[axis]);
        }
        strides = joined(cut, {strides.end() - 2, strides.end()});
      }
    }
    rows_ = finer;
  }

  // How `read` sees the last result as a tensor of `shape`, if it only broadcasts it.
  [[nodiscard]] std::optional<View> broadcast_by(const Access& read, const Dims& shape) const {
    const Dims from = joined(rows_, {anchor_.length});
    if (from.size() != shape.size()) return {};
    const Dims dense = dense_strides(from);
    View view = identity_view(static_cast<int>(shape.size()) + 1);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool same = around_.are_equal_at(next(), from[axis], shape[axis]);
      if (same && (shape[axis] == 1 || read.strides[axis] == dense[axis])) continue;
      view.axes[axis].step = 1 - indicator_equal(from[axis], 1);
      const bool may_stretch = !view.axes[axis].step.constant();
      if (!may_stretch || read.strides[axis] != dense[axis] * view.axes[axis].step) return {};
    }
    return view;
  }

  // Makes the chain's positions those of a kernel over `shape` that reads its last result.
  bool align_with(const Access* read, const Dims& shape, bool may_change_length) {
    if (read == nullptr || shape.empty()) return false;
    if (shape.back() == anchor_.length && read->is_contiguous(shape)) {
      const auto factors = cut_by(rows_, all_but_last(shape));
      if (factors) cut_rows(*factors);
      return factors.has_value();
    }
    const auto view = broadcast_by(*read, shape);
    if (!view || (!may_change_length && shape.back() != anchor_.length)) return false;
    for (Body* body : bodies()) *body = body->viewed(*view, view->axes.size());
    rows_ = all_but_last(shape);
    anchor_.length = shape.back();
    return true;
  }

  void advance() {
    last_ = next();
    merge_sources(sources_, last_->sources);
  }

  // Appends to `body` the next kernel's `step`.
  bool follow(Body& body, const Body& step) {
    const Dims& shape = only_stage(next())->shape;
    const Value* buffer = last_->output();
    if (!align_with(only_read(step, buffer), shape, &body == &anchor_.scores)) return false;
    const auto aligned = step.reshaped(shape, joined(rows_, {anchor_.length, 1}));
    const auto both = aligned ? substituted(*aligned, buffer, body) : std::nullopt;
    if (!both) return false;
    body = *both;
    advance();
    return true;
  }

  bool follow_maps(Body& body) {
    while (anchor_of<std::monostate>(next()) != nullptr) {
      if (!follow(body, only_stage(next())->body)) return false;
    }
    return true;
  }

  bool follow_softmax() {
    const auto* row = anchor_of<RowAnchor>(next());
    const auto* softmax = row == nullptr ? nullptr : std::get_if<Softmax>(&row->op);
    return softmax != nullptr && !softmax->log && row->input.dtype() == DType::kFloat32 &&
           follow(anchor_.scores, row->input);
  }

  bool follow_product() {
    const MatMulAnchor* matmul = as_product(next());
    if (matmul == nullptr || matmul->a.buffer != last_->output() ||
        matmul->b.buffer == last_->output() || matmul->a.access.offset != 0) {
      return false;
    }
    const Dims& shape = only_stage(next())->shape;
    const Dims weights = joined(all_but_last(shape), {matmul->depth});
    if (!align_with(&matmul->a.access, weights, /*may_change_length=*/false)) return false;
    n_ = shape.back();
    const Dims& b = matmul->b.access.strides;
    const auto values = spread(matmul->b, {0, b.end()[-2], b.back()})
                            .reshaped(joined(weights, {n_}), joined(rows_, {anchor_.length, n_}));
    if (!values) return false;
    anchor_.values = *values;
    advance();
    return true;
  }

  // Computes in line the maps that only `body` reads, such as a scaling or the repeating of heads.
  void absorb_maps(Body& body, const Dim& channels) {
    for (std::size_t index = 0; index < body.terms.size();) {
      index = absorb_map(body, body.terms[index].operand.buffer, channels) ? 0 : index + 1;
    }
  }

  bool absorb_map(Body& body, const Value* buffer, const Dim& channels) {
    if (buffer == nullptr || around_.reader_of(buffer) == nullptr ||
        anchor_of<std::monostate>(buffer->producer) == nullptr) {
      return false;
    }
    const Stage& map = *only_stage(buffer->producer);
    const Access* read = only_read(body, buffer);
    const auto can_fail = [](const Term& term) { return !term.source.empty(); };
    if (read == nullptr || std::ranges::any_of(map.body.terms, can_fail) ||
        body.terms.size() + map.body.terms.size() > kMaxOperandTerms) {
      return false;
    }
    // The positions that `read` tells apart, in the order that they have in memory.
    const auto distinct = [&] {
      Dims shape = joined(rows_, {anchor_.length, channels});
      for (std::size_t axis = 0; axis < shape.size(); ++axis) {
        if (read->strides[axis] == 0) shape[axis] = 1;
      }
      const std::vector<int> order = read->memory_order(shape);
      return std::pair(permuted(shape, order), order);
    };
    auto [shape, order] = distinct();
    if (!read->transposed(order).is_contiguous(shape) || product(shape) != product(map.shape)) {
      return false;
    }
    if (!map.body.reshaped(map.shape, shape)) {
      const auto cut = cut_by(shape, map.shape);
      if (!cut) return false;
      std::vector<Dims> factors = permuted(*cut, inverse(order));
      for (std::size_t axis = 0; axis < rows_.size(); ++axis) {
        if (read->strides[axis] == 0) factors[axis] = {rows_[axis]};
      }
      cut_rows(factors);
      std::tie(shape, order) = distinct();
    }
    const auto inner = map.body.reshaped(map.shape, shape);
    const auto both =
        inner ? substituted(body, buffer, inner->transposed(inverse(order))) : std::nullopt;
    if (!both) return false;
    body = *both;
    merge_sources(sources_, buffer->producer->sources);
    return true;
  }

  // So that the map that merges the heads can become the epilogue.
  void cut_for_epilogue() {
    if (anchor_of<std::monostate>(next()) == nullptr) return;
    const Stage& map = *only_stage(next());
    const Access* read = only_read(map.body, last_->output());
    if (read == nullptr) return;
    const auto factors =
        cut_by(joined(rows_, {n_}), permuted(map.shape, read->memory_order(map.shape)));
    if (factors && (*factors)[rows_.size() - 1].size() == 1) cut_rows(*factors);
  }

  const Surroundings& around_;
  const Node* last_;
  Dims rows_;
  Dim n_;
  AttentionAnchor anchor_;
  std::vector<std::string> sources_;
};

void visit(Graph& graph, const std::unordered_map<const Value*, int>& uses, bool for_gpu) {
  const Surroundings around(graph, uses);
  for (const auto& node : graph.nodes) {
    for (Graph& region : node->regions) visit(region, uses, for_gpu);
    if (as_product(node.get()) != nullptr) Chain(around, *node).fuse(for_gpu);
  }
}

}  // namespace

void fuse_attention(Module& module, bool for_gpu) {
  visit(module.main, count_uses(module.main), for_gpu);
}

}  // namespace ingot::passes
