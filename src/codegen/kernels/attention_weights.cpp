#include "codegen/kernels/attention_weights.h"

#include <algorithm>

#include "codegen/vector_math.h"

namespace ingot::codegen {
namespace {

using graph::Body;
using graph::Term;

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

class Softmax {
 public:
  Softmax(Task& task, const graph::AttentionAnchor& anchor, const AttentionHead& head, int lanes,
          const ScoreRows& products)
      : task_(task),
        anchor_(anchor),
        head_(head),
        lanes_(lanes),
        products_(products),
        count_(static_cast<int>(products.rows.size())),
        padded_length_(task(rounded_up(anchor.length, lanes))) {}

  Shortcuts emit(Expr tame) {
    const Exprs peaks = score();
    // Otherwise a tiny weight may count: a huge value or a logarithm can make much of it.
    const Expr plain = keeps_numbers(anchor_.weights) ? tame : convert(0, DType::kBool);
    const std::vector<Var> sums = accumulators(count_, graph::Scalar{DType::kFloat32}, lanes_);
    const Var live(padded_length_);
    when(
        plain,
        [&] {
          drop_masked_keys(peaks, live);
          exponentiate(exp_for_weights, peaks, live.get(), sums);
        },
        [&] { exponentiate(exp_of_nonpositive, peaks, padded_length_, sums); });
    Exprs scales;
    for (const Var& sum : sums) scales.push_back(1 / fold_lanes(sum.get(), std::plus<>()));
    Expr suffices = plain;
    for (const Expr& scale : scales) suffices = suffices & (scale <= 1);  // No NaN, and some key.
    when(~suffices, [&] {
      replace_each([&](int r, Expr key, const Lanes& active, Expr power) {
        return head_.weight(products_.rows[r], key, active, power * scales[r]);
      });
    });
    for (Expr& scale : scales) scale = select(suffices, scale, 1);
    return {scales, select(suffices, live.get(), padded_length_)};
  }

 private:
  using Step = std::function<Expr(int row, Expr key, const Lanes&, Expr x)>;

  [[nodiscard]] Ptr at(int row, Expr key) const {
    return products_.start + (row * products_.stride + key);
  }

  void replace(Expr key, const Lanes& active, const Step& step) const {
    Exprs results;
    for (int r = 0; r < count_; ++r)
      results.push_back(step(r, key, active, at(r, key).load({lanes_})));
    for (int r = 0; r < count_; ++r) at(r, key).store(results[r], {lanes_});
  }

  void replace_each(const Step& step) const {
    vector_loop(0, task_(anchor_.length), lanes_, divides(lanes_, anchor_.length),
                [&](Expr key, const Lanes& active) { replace(key, active, step); });
  }

  // Returns each row's maximum. That passes over a NaN, which reaches the sum anyway.
  Exprs score() {
    const graph::Scalar lowest = graph::identity_of(graph::Fn::kMax, DType::kFloat32);
    const std::vector<Var> highest = accumulators(count_, lowest, lanes_);
    replace_each([&](int r, Expr key, const Lanes& active, Expr product) {
      Expr score = head_.score(products_.rows[r], key, active, product);
      if (active.mask) score = select(*active.mask, score, Expr(lowest));
      highest[r].set(max(score, highest[r].get()));
      return score;
    });
    Exprs peaks;
    for (const Var& each : highest) {
      peaks.push_back(fold_lanes(each.get(), [](Expr a, Expr b) { return max(a, b); }));
    }
    return peaks;
  }

  // Padding and causal masks leave out the last keys. This gives those their weight of 0.
  void drop_masked_keys(const Exprs& peaks, const Var& live) {
    if (std::ranges::none_of(anchor_.scores.terms, &Term::has_access)) return;
    const auto ends_masked = [&] {
      const Expr key = max(live.get() - lanes_, 0);
      Expr counts = convert(0, DType::kBool);
      for (int r = 0; r < count_; ++r) {
        counts = counts | ~(at(r, key).load({lanes_}) - peaks[r] < kWeightless);
      }
      return (key > 0) & ~any(counts);
    };
    when(live.get() > 0, [&] {
      while_loop(ends_masked, [&] {
        live.set(live.get() - lanes_);
        for (int r = 0; r < count_; ++r) at(r, live.get()).store(0, {lanes_});
      });
    });
  }

  void exponentiate(Expr (*power_of_e)(Expr), const Exprs& peaks, Expr end,
                    const std::vector<Var>& sums) {
    const auto step = [&](int r, Expr key, const Lanes& /*active*/, Expr score) {
      // This pass alone takes long enough to hide the fetching of the next rows.
      at(count_ + r, key).prefetch_to_level1();
      const Expr power = power_of_e(score - peaks[r]);
      sums[r].set(sums[r].get() + power);
      return power;
    };
    loop(0, end, lanes_, [&](Expr key) { replace(key, {lanes_}, step); });
  }

  Task& task_;
  const graph::AttentionAnchor& anchor_;
  const AttentionHead& head_;
  int lanes_;
  const ScoreRows& products_;
  int count_;
  Expr padded_length_;
};

}  // namespace

Shortcuts weigh(Task& task, const graph::AttentionAnchor& anchor, const AttentionHead& head,
                int lanes, const ScoreRows& products, Expr tame) {
  return Softmax(task, anchor, head, lanes, products).emit(tame);
}

}  // namespace ingot::codegen
