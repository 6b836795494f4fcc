// Decision trees. A step down one tree waits for two loads and has no branch, so a group of trees
// is descended at once to fill the wait. Rows go in blocks, which use a group while it is in cache.
#include <algorithm>
#include <bit>

#include "codegen/kernels/body.h"
#include "codegen/kernels/kernels.h"
#include "graph/forest.h"

namespace ingot::codegen {
namespace {

using graph::Fn;
using graph::Forest;

constexpr DType kTotal = DType::kFloat64;

Expr as_position(Expr word) { return convert(word, DType::kInt64); }

class TreeWalker {
 public:
  TreeWalker(const StageContext& context, Task& task, const graph::TreesAnchor& anchor)
      : task_(task),
        stage_(context.stage()),
        keys_(anchor.x),
        forest_(*anchor.forest),
        table_(task.input(anchor.tables.front().buffer)),
        targets_(stage_.shape[1].constant().value()),
        lanes_(lanes_for(context)),
        stride_((targets_ + lanes_ - 1) / lanes_ * lanes_),
        block_(block_for(context.geometry())),
        totals_(task.scratch(kTotal, block_ * stride_)) {}

  void emit(Expr begin, Expr end) {
    loop(begin, end, block_, [&](Expr first) { emit_block(first, min(end - first, block_)); });
  }

 private:
  [[nodiscard]] int lanes_for(const StageContext& context) const {
    if (forest_.leaves != Forest::Leaves::kDense) return 1;
    const std::uint64_t most = context.lanes(kTotal);
    return static_cast<int>(std::min(most, std::bit_ceil(static_cast<std::uint64_t>(targets_))));
  }

  // The rows' keys and totals leave most of the cache to the trees.
  [[nodiscard]] std::int64_t block_for(const Geometry& geometry) const {
    constexpr std::int64_t kMostRows = 512;
    const auto row_bytes =
        keys_.access.strides[0].offset() * size_of(keys_.buffer->dtype) + stride_ * size_of(kTotal);
    return std::clamp<std::int64_t>(
        geometry.level2_bytes / 4 / static_cast<std::int64_t>(row_bytes), 1, kMostRows);
  }

  void emit_block(Expr first, Expr rows) {
    const double nothing =
        forest_.combine == Fn::kAdd ? 0 : std::numeric_limits<double>::quiet_NaN();
    loop(0, rows * stride_, lanes_, [&](Expr i) { (totals_ + i).store(nothing, {lanes_}); });
    loop(forest_.groups, [&](Expr group) {
      loop(rows, [&](Expr row) {
        const Ptr keys =
            task_.input(keys_.buffer) + offset_of(task_, keys_.access, {first + row, 0});
        collect(descend(group, keys), totals_ + row * stride_);
      });
    });
    loop(rows, [&](Expr row) {
      loop(targets_, [&](Expr target) {
        finish(task_, stage_, {{first + row, target}}, (totals_ + (row * stride_ + target)).load());
      });
    });
  }

  [[nodiscard]] Ptr part(std::int64_t offset, DType element) const {
    return (table_ + offset).as(element);
  }
  [[nodiscard]] Expr threshold_of(Expr node) const {
    return (part(0, forest_.word) + node * 2).load();
  }
  [[nodiscard]] Expr link_of(Expr node) const {
    return (part(0, forest_.word) + node * 2 + 1).load();
  }

  // The thresholds of the leaves that one row reaches in each tree of a group.
  [[nodiscard]] Exprs descend(Expr group, Ptr keys) const {
    std::vector<Var> nodes;
    nodes.reserve(forest_.trees_per_group);
    for (int tree = 0; tree < forest_.trees_per_group; ++tree) {
      nodes.emplace_back(group * forest_.trees_per_group + tree);
    }
    const std::int64_t column_mask = (std::int64_t{1} << forest_.column_bits) - 1;
    const Var steps(as_position((part(forest_.depths_at, DType::kUInt32) + group).load()));
    while_loop([&] { return steps.get() > 0; },
               [&] {
                 Expr columns = convert(0, forest_.word);
                 for (const Var& node : nodes) {
                   const Expr link = link_of(node.get());
                   const Expr column = link & column_mask;
                   const Expr key = convert((keys + as_position(column)).load(), forest_.word);
                   const Expr above = key > threshold_of(node.get());
                   node.set(as_position(link >> forest_.column_bits) + as_position(above));
                   columns = columns | column;
                 }
                 // Most paths of an uneven tree are far shorter than its longest.
                 steps.set(select(columns == 0, Expr(0), steps.get() - 1));
               });
    Exprs leaves;
    leaves.reserve(nodes.size());
    for (const Var& node : nodes) leaves.push_back(threshold_of(node.get()));
    return leaves;
  }

  [[nodiscard]] Expr combined(Expr total, Expr value) const {
    value = convert(value, kTotal);
    if (forest_.combine == Fn::kAdd) return total + value;
    const Expr better = forest_.combine == Fn::kMin ? min(value, total) : max(value, total);
    return select(total == total, better, value);
  }

  void collect(const Exprs& leaves, Ptr totals) const {
    const Ptr values = part(forest_.values_at, forest_.value);
    if (forest_.leaves == Forest::Leaves::kSingle) {
      for (const Expr& leaf : leaves) {
        const Expr target = (part(forest_.targets_at, DType::kUInt32) + as_position(leaf)).load();
        const Ptr total = totals + as_position(target);
        total.store(combined(total.load(), (values + as_position(leaf)).load()));
      }
      return;
    }
    const DType bits = forest_.value == DType::kFloat32 ? DType::kUInt32 : DType::kUInt64;
    // Lanes past the last target read other leaves' values, into totals that are never used.
    loop(0, targets_, lanes_, [&](Expr first) {
      Expr total = (totals + first).load({lanes_});
      for (const Expr& leaf : leaves) {
        total = combined(total, forest_.leaves == Forest::Leaves::kValue
                                    ? bit_cast(convert(leaf, bits), forest_.value)
                                    : (values + (as_position(leaf) + first)).load({lanes_}));
      }
      (totals + first).store(total, {lanes_});
    });
  }

  Task& task_;
  const graph::Stage& stage_;
  const graph::Operand& keys_;
  const Forest& forest_;
  Ptr table_;
  std::int64_t targets_;
  int lanes_;
  std::int64_t stride_;  // Between the totals of two rows.
  std::int64_t block_;
  Ptr totals_;
};

}  // namespace

void emit_stage(StageContext& context, const graph::TreesAnchor& anchor) {
  // Each range reads the whole forest, so there are few.
  constexpr int kRangesPerWorker = 4;
  context.parallel_for(
      context.stage().shape[0],
      [&](Task& task, Expr begin, Expr end) { TreeWalker(context, task, anchor).emit(begin, end); },
      kRangesPerWorker);
}

}  // namespace ingot::codegen
