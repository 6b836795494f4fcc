// Pooling, and convolution that is depthwise or nearly so, with the lanes along the channels.
// Neighbouring pixels are computed together and share their loads, wherever it is known which of
// their taps are padding.
#include "codegen/kernels/channelwise.h"

#include <bit>

#include "codegen/functions.h"
#include "codegen/kernels/body.h"
#include "codegen/kernels/gemm.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/window_row.h"

namespace ingot::codegen {
namespace {

using graph::WindowAxis;
using Range = std::pair<Expr, Expr>;

// Two multipliers with a latency of four cycles need eight sums to stay busy.
constexpr int kPixels = 8;
// Long rows, as in audio, are shared between threads in chunks.
constexpr std::int64_t kChunk = 256;
// A wider window is not unrolled.
constexpr std::int64_t kUnrolledTaps = 9;

struct Plan {
  const graph::Stage& stage;
  /// Here its weights are [window..., member of the group, channels].
  graph::ChannelwiseAnchor anchor;
  /// So many neighbouring channels are all made from one another's inputs. It is a power of two.
  int group;
  int lanes;
};

class OutputRow {
 public:
  // `position` is [n, the spatial axes but the last].
  OutputRow(Task& task, const Plan& plan, Exprs position)
      : task_(task),
        stage_(plan.stage),
        anchor_(plan.anchor),
        patches_(anchor_.patches),
        last_(patches_.window.size() - 1),
        group_(plan.group),
        lanes_(plan.lanes),
        position_(std::move(position)),
        input_{patches_.x.access.offset, dense_strides(patches_.shape)} {
    for (std::size_t i = 0; i < last_; ++i) outer_taps_.push_back(taps_inside(i, position_[i + 1]));
  }

  void emit(Expr begin, Expr end) {
    const WindowAxis& axis = patches_.window[last_];
    const auto fixed = graph::constant_shape(
        Dims{patches_.output[last_], patches_.shape[last_ + 1], axis.pad_before});
    const bool unrolls = axis.size <= kUnrolledTaps;
    if (unrolls && fixed && fixed->front() <= kChunk &&
        (axis.size - 1) * axis.dilation < 2 * kPixels && fixed->back() < kPixels) {
      return whole_row(fixed->front());
    }
    const Var x(begin);
    while_loop([&] { return x.get() < end; },
               [&] {
                 const Expr at = x.get();
                 when(
                     unrolls ? (at + kPixels <= end) & is_inside(at, kPixels) : Expr(0),
                     [&] {
                       pixels(at, kPixels);
                       x.set(at + kPixels);
                     },
                     [&] {
                       one_pixel(at);
                       x.set(at + 1);
                     });
               });
  }

 private:
  // The groups of pixels that touch padding each get code of their own.
  void whole_row(std::int64_t width) {
    const std::int64_t groups = (width + kPixels - 1) / kPixels;
    for (std::int64_t x = 0; x < width;) {
      const auto count = static_cast<int>(std::min((width + groups - 1) / groups, width - x));
      std::int64_t end = x;
      while (end + count <= width && is_inside(end, count).constant() == 1) end += count;
      end = std::max(end, x + count);
      loop(x, end, count, [&](Expr at) { pixels(at, count); });
      x = end;
    }
  }

  Expr is_inside(Expr x, int count) {
    return is_in_row(input_position(last_, x, 0)) &
           is_in_row(input_position(last_, x + (count - 1), patches_.window[last_].size - 1));
  }

  Expr is_in_row(Expr column) {
    return (column >= 0) & (column < task_(patches_.shape[last_ + 1]));
  }

  Expr input_position(std::size_t index, Expr output, Expr tap) {
    const WindowAxis& axis = patches_.window[index];
    return output * axis.stride + tap * axis.dilation - task_(axis.pad_before);
  }

  Range taps_inside(std::size_t index, Expr output) {
    const WindowAxis& axis = patches_.window[index];
    const Expr start = input_position(index, output, 0);
    const auto taps_below = [&](Expr limit) {
      return (max(limit - start, 0) + (axis.dilation - 1)) / axis.dilation;
    };
    return {taps_below(0), min(taps_below(task_(patches_.shape[index + 1])), axis.size)};
  }

  void for_each_member(const std::function<void(Expr)>& body) const {
    if (group_ >= lanes_) return loop(group_, body);
    for (int member = 0; member < group_; ++member) body(member);
  }

  // For each lane from `channel` on, what the `member` of its group has in `pixel`.
  [[nodiscard]] Expr load_member(Ptr pixel, Expr channel, Expr member, const Lanes& active) const {
    if (group_ >= lanes_) return splat((pixel + (channel & -group_) + member).load(), lanes_);
    const Expr all = (pixel + channel).load(active);
    if (group_ == 1) return all;
    Exprs picked;
    for (int i = 0; i < lanes_; ++i) {
      picked.push_back(lane(all, (i & -group_) + static_cast<int>(member.constant().value())));
    }
    return from_lanes(picked);
  }

  // The channels at position `x` of the input row under the taps `outer`.
  Ptr input_at(const Exprs& outer, Expr x) {
    Exprs position = {position_[0]};
    for (std::size_t i = 0; i < last_; ++i)
      position.push_back(input_position(i, position_[i + 1], outer[i]));
    return task_.input(patches_.x.buffer) + offset_of(task_, input_, joined(position, {x}));
  }

  std::optional<Expr> weight(const Exprs& tap, Expr channel, const Lanes& active) {
    if (!anchor_.weights) return {};
    Dims shape;
    for (const WindowAxis& axis : patches_.window) shape.emplace_back(axis.size);
    shape.insert(shape.end(), {group_, patches_.shape.back()});
    const auto packing = packing_for(*anchor_.weights, shape, 0, shape.back().offset());
    const graph::Access access = packing ? graph::Access::dense(shape) : anchor_.weights->access;
    const Ptr first = task_.input(anchor_.weights->buffer, packing) +
                      offset_of(task_, access, joined(tap, {channel}));
    return load_strided(task_, first, access.strides.back(), active);
  }

  [[nodiscard]] std::vector<Var> new_totals(int count) const {
    return accumulators(count, graph::identity_of(anchor_.combine, patches_.x.buffer->dtype),
                        lanes_);
  }

  void add(const Var& total, Expr x, const std::optional<Expr>& weight) const {
    total.set(weight ? multiply_add(x, *weight, total.get())
                     : combine(anchor_.combine, total.get(), x));
  }

  // No tap is padding, unless `x` is a constant.
  void pixels(Expr x, int count) {
    const Dim& channels = patches_.shape.back();
    const Expr first = input_position(last_, x, 0);
    const auto one_vector = [&](Expr channel, const Lanes& active) {
      const std::vector<Var> totals = new_totals(count);
      nested_loops(outer_taps_, [&](const Exprs& outer) {
        const Ptr corner = input_at(outer, first);
        for_each_member([&](Expr member) {
          add_window_row(
              anchor_, totals,
              [&](std::int64_t column) -> std::optional<Expr> {
                if (is_in_row(first + column).constant() == 0) return {};
                return load_member(corner + task_(channels * column), channel, member, active);
              },
              [&](int tap) {
                return weight(joined(outer, {tap, member}), channel, active).value();
              });
        });
      });
      for (int pixel = 0; pixel < count; ++pixel) {
        finish(task_, stage_, {joined(position_, {x + pixel, channel}), active},
               totals[pixel].get());
      }
    };
    vector_loop(0, task_(channels), lanes_, divides(lanes_, channels), one_vector);
  }

  void one_pixel(Expr x) {
    const Dim& channels = patches_.shape.back();
    const Range taps = taps_inside(last_, x);
    vector_group_loop(0, task_(channels), lanes_, kChains, divides(lanes_, channels),
                      [&](Expr channel, int vectors, const Lanes& active) {
                        channels_of_pixel(x, taps, channel, vectors, active);
                      });
  }

  void channels_of_pixel(Expr x, const Range& taps, Expr channel, int vectors,
                         const Lanes& active) {
    const std::vector<Var> totals = new_totals(vectors);
    nested_loops(outer_taps_, [&](const Exprs& outer) {
      loop(taps.first, taps.second, 1, [&](Expr tap) {
        const Ptr pixel = input_at(outer, input_position(last_, x, tap));
        for_each_member([&](Expr member) {
          for (int v = 0; v < vectors; ++v) {
            const Expr first = channel + v * lanes_;
            add(totals[v], load_member(pixel, first, member, active),
                weight(joined(outer, {tap, member}), first, active));
          }
        });
      });
    });
    for (int v = 0; v < vectors; ++v) {
      finish(task_, stage_, {joined(position_, {x, channel + v * lanes_}), active},
             totals[v].get());
    }
  }

  Task& task_;
  const graph::Stage& stage_;
  const graph::ChannelwiseAnchor& anchor_;
  const graph::Patches& patches_;
  std::size_t last_;
  int group_;
  int lanes_;
  Exprs position_;
  graph::Access input_;
  std::vector<Range> outer_taps_;
};

void emit_rows(StageContext& context, const Plan& plan) {
  const Dims& shape = plan.stage.shape;
  const Dim& width = shape[shape.size() - 2];
  const Dims items = joined(Dims(shape.begin(), shape.end() - 2), {ceil_div(width, kChunk)});
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, items, begin, end, [&](const Exprs& item) {
      const Expr first = item.back() * kChunk;
      OutputRow(task, plan, {item.begin(), item.end() - 1})
          .emit(first, min(first + kChunk, task(width)));
    });
  });
}

}  // namespace

void emit_stage(StageContext& context, const graph::ChannelwiseAnchor& anchor) {
  Plan plan{context.stage(), anchor, 1, context.lanes(anchor.patches.x.buffer->dtype)};
  if (plan.anchor.weights) {
    Dims& strides = plan.anchor.weights->access.strides;
    strides.insert(strides.end() - 1, 0);
  }
  emit_rows(context, plan);
}

bool emit_if_groups_are_narrow(StageContext& context, const graph::ConvAnchor& anchor) {
  constexpr std::int64_t kWidestGroup = 16;
  const graph::Stage& stage = context.stage();
  const graph::Patches& patches = anchor.patches;
  const DType dtype = patches.x.buffer->dtype;
  const std::int64_t group = stage.shape[2].offset();
  const Dims& strides = anchor.weights.access.strides;
  if (!is_float(dtype) || anchor.weights.buffer->dtype != dtype || stage.shape[1] == 1 ||
      patches.shape.back() != stage.shape[1] * group || group > kWidestGroup ||
      !std::has_single_bit(static_cast<std::uint64_t>(group)) || patches.window.back().size == 1 ||
      strides.front() != strides.back() * group) {
    return false;
  }
  const Dims shape = joined(joined({patches.shape[0]}, patches.output), {patches.shape.back()});
  const auto body = stage.body.reshaped(stage.shape, shape);
  const auto store = stage.store.reshaped(stage.shape, shape);
  if (!body || !store) return false;

  graph::Operand weights = anchor.weights;
  weights.access.strides.assign(strides.begin() + 1, strides.end());
  const graph::Stage by_channel{shape, {}, *body, *store};
  emit_rows(context, {by_channel,
                      {patches, graph::Fn::kAdd, weights},
                      static_cast<int>(group),
                      context.lanes(dtype)});
  return true;
}

}  // namespace ingot::codegen
