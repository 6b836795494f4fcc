// Attention for the one row, or the few, of a decoding step.
#include <algorithm>

#include "codegen/kernels/attention_weights.h"
#include "codegen/shuffle.h"

namespace ingot::codegen {
namespace {

constexpr graph::Scalar kZero{DType::kFloat32};

class Row {
 public:
  Row(Task& task, const graph::Stage& stage, int lanes, const Exprs& position)
      : task_(task),
        anchor_(std::get<graph::AttentionAnchor>(stage.anchor)),
        lanes_(lanes),
        n_(stage.shape.back()),
        head_(task, stage, lanes, {position.begin(), position.end() - 1}),
        row_(position.back()),
        query_(task.scratch(DType::kFloat32, rounded_up(anchor_.depth, lanes))),
        scores_(task.scratch(DType::kFloat32, rounded_up(anchor_.length, lanes))) {}

  void emit() {
    for_vectors(anchor_.depth, [&](Expr channel, const Lanes& active) {
      (query_ + channel).store(head_.query(row_, channel, active), {lanes_});
    });
    head_.has_transposed_keys() ? multiply_by_channels() : multiply_by_keys();
    weigh(task_, anchor_, head_, lanes_, {{row_}, scores_, 0}, /*tame=*/convert(0, DType::kBool));
    multiply_by_values();
  }

 private:
  void for_vectors(const Dim& count, const VectorBody& body) {
    vector_loop(0, task_(count), lanes_, divides(lanes_, count), body);
  }

  void multiply_by_channels() {
    for_vectors(anchor_.length, [&](Expr key, const Lanes& active) {
      const Var sum(splat(Expr(kZero), lanes_));
      loop(task_(anchor_.depth), [&](Expr channel) {
        const Expr keys = head_.channel_of_keys(key, channel, active);
        sum.set(multiply_add((query_ + channel).load(), keys, sum.get()));
      });
      (scores_ + key).store(sum.get(), {lanes_});
    });
  }

  void multiply_by_keys() {
    const Expr length = task_(anchor_.length);
    const Ptr partial = stack_array(DType::kFloat32, std::int64_t{lanes_} * lanes_);
    loop(0, length, lanes_, [&](Expr first) {
      loop(lanes_, [&](Expr i) {
        (partial + i * lanes_).store(products_with(min(first + i, length - 1)), {lanes_});
      });
      Exprs square;
      for (int i = 0; i < lanes_; ++i) square.push_back((partial + i * lanes_).load({lanes_}));
      (scores_ + first).store(sum_of_each(square), {lanes_});
    });
  }

  // The sum of its lanes is the dot product.
  Expr products_with(Expr key) {
    const Var sum(splat(Expr(kZero), lanes_));
    const auto add = [&](Expr first, int vectors, const Lanes& active) {
      for (int v = 0; v < vectors; ++v) {
        const Expr channel = first + v * lanes_;
        const Expr next = multiply_add((query_ + channel).load({lanes_}),
                                       head_.key(key, channel, active), sum.get());
        sum.set(active.mask ? select(*active.mask, next, sum.get()) : next);
      }
    };
    vector_group_loop(0, task_(anchor_.depth), lanes_, kChains, divides(lanes_, anchor_.depth),
                      add);
    return sum.get();
  }

  void multiply_by_values() {
    constexpr int kSlice = 256;  // Each is summed from zero, which rounds less than one long sum.
    const Expr length = task_(anchor_.length);
    const auto columns = [&](Expr first, int vectors, const Lanes& active) {
      const std::vector<Var> totals = accumulators(vectors, kZero, lanes_);
      loop(0, length, kSlice, [&](Expr begin) {
        const std::vector<Var> sums = accumulators(vectors, kZero, lanes_);
        loop(begin, min(begin + kSlice, length), 1, [&](Expr key) {
          for (int v = 0; v < vectors; ++v) {
            const Expr value = head_.value(key, first + v * lanes_, active);
            sums[v].set(multiply_add((scores_ + key).load(), value, sums[v].get()));
          }
        });
        for (int v = 0; v < vectors; ++v) totals[v].set(totals[v].get() + sums[v].get());
      });
      for (int v = 0; v < vectors; ++v) {
        head_.finish(row_, first + v * lanes_, active, totals[v].get());
      }
    };
    const auto vectors = std::clamp(static_cast<int>(n_.estimate()) / lanes_, 1, 2 * kChains);
    vector_group_loop(0, task_(n_), lanes_, vectors, divides(lanes_, n_), columns);
  }

  Task& task_;
  const graph::AttentionAnchor& anchor_;
  int lanes_;
  Dim n_;
  AttentionHead head_;
  Expr row_;
  Ptr query_;
  Ptr scores_;
};

}  // namespace

void emit_attention_by_rows(StageContext& context) {
  const graph::Stage& stage = context.stage();
  const Dims rows(stage.shape.begin(), stage.shape.end() - 1);
  context.parallel_for(product(rows), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, rows, begin, end, [&](const Exprs& position) {
      Row(task, stage, context.lanes(DType::kFloat32), position).emit();
    });
  });
}

}  // namespace ingot::codegen
