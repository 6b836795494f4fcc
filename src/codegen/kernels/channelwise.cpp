// Pooling and depthwise convolution, with the lanes along the channels. Where the window lies
// wholly inside a row, neighbouring pixels are computed together and share their loads.
#include "codegen/functions.h"
#include "codegen/kernels/body.h"
#include "codegen/kernels/gemm.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

using graph::WindowAxis;
using Range = std::pair<Expr, Expr>;

constexpr int kPixels = 4;
// A wider window is not unrolled.
constexpr std::int64_t kUnrolledTaps = 9;

class OutputRow {
 public:
  // `position` is [n, the spatial axes but the last].
  OutputRow(Task& task, const StageContext& context, const graph::ChannelwiseAnchor& anchor,
            Exprs position)
      : task_(task),
        stage_(context.stage()),
        anchor_(anchor),
        patches_(anchor.patches),
        last_(patches_.window.size() - 1),
        lanes_(context.lanes(patches_.x.buffer->dtype)),
        position_(std::move(position)),
        input_{patches_.x.access.offset, dense_strides(patches_.shape)} {
    for (std::size_t i = 0; i < last_; ++i) outer_taps_.push_back(taps_inside(i, position_[i + 1]));
  }

  void emit(Expr begin, Expr end) {
    const WindowAxis& axis = patches_.window[last_];
    const Dim& channels = patches_.shape.back();
    const bool exactly = divides(lanes_, channels);
    const Var x(begin);
    while_loop([&] { return x.get() < end; },
               [&] {
                 const Expr at = x.get();
                 const Expr fit = (at + kPixels <= end) & (input_position(last_, at, 0) >= 0) &
                                  (input_position(last_, at + (kPixels - 1), axis.size - 1) <
                                   task_(patches_.shape[last_ + 1]));
                 when(
                     axis.size <= kUnrolledTaps ? fit : Expr(0),
                     [&] {
                       vector_loop(0, task_(channels), lanes_, exactly,
                                   [&](Expr channel, const Lanes& active) {
                                     inner_pixels(at, channel, active);
                                   });
                       x.set(at + kPixels);
                     },
                     [&] {
                       const Range taps = taps_inside(last_, at);
                       vector_group_loop(0, task_(channels), lanes_, kChains, exactly,
                                         [&](Expr channel, int vectors, const Lanes& active) {
                                           one_pixel(at, taps, channel, vectors, active);
                                         });
                       x.set(at + 1);
                     });
               });
  }

 private:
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

  // The channels at position `x` of the input row under the taps `outer`.
  Ptr input_at(const Exprs& outer, Expr x, Expr channel) {
    Exprs position = {position_[0]};
    for (std::size_t i = 0; i < last_; ++i)
      position.push_back(input_position(i, position_[i + 1], outer[i]));
    return task_.input(patches_.x.buffer) +
           offset_of(task_, input_, joined(position, {x, channel}));
  }

  std::optional<Expr> weight(const Exprs& tap, Expr channel, const Lanes& active) {
    if (!anchor_.weights) return {};
    Dims shape;
    for (const WindowAxis& axis : patches_.window) shape.emplace_back(axis.size);
    shape.push_back(patches_.shape.back());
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

  void inner_pixels(Expr x, Expr channel, const Lanes& active) {
    const WindowAxis& axis = patches_.window[last_];
    const std::vector<Var> totals = new_totals(kPixels);
    nested_loops(outer_taps_, [&](const Exprs& outer) {
      const Ptr corner = input_at(outer, input_position(last_, x, 0), channel);
      for (std::int64_t tap = 0; tap < axis.size; ++tap) {
        const auto factor = weight(joined(outer, {tap}), channel, active);
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          const Dim distance = patches_.shape.back() * (pixel * axis.stride + tap * axis.dilation);
          add(totals[pixel], (corner + task_(distance)).load(active), factor);
        }
      }
    });
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      finish(task_, stage_, {joined(position_, {x + pixel, channel}), active}, totals[pixel].get());
    }
  }

  void one_pixel(Expr x, const Range& taps, Expr channel, int vectors, const Lanes& active) {
    const std::vector<Var> totals = new_totals(vectors);
    nested_loops(outer_taps_, [&](const Exprs& outer) {
      loop(taps.first, taps.second, 1, [&](Expr tap) {
        for (int v = 0; v < vectors; ++v) {
          const Expr first = channel + v * lanes_;
          add(totals[v], input_at(outer, input_position(last_, x, tap), first).load(active),
              weight(joined(outer, {tap}), first, active));
        }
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
  int lanes_;
  Exprs position_;
  graph::Access input_;
  std::vector<Range> outer_taps_;
};

}  // namespace

void emit_stage(StageContext& context, const graph::ChannelwiseAnchor& anchor) {
  // Long rows, as in audio, are shared between threads too.
  constexpr std::int64_t kChunk = 256;
  const Dims& shape = context.stage().shape;
  const Dim& width = shape[shape.size() - 2];
  const Dims items = joined(Dims(shape.begin(), shape.end() - 2), {ceil_div(width, kChunk)});
  context.parallel_for(product(items), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, items, begin, end, [&](const Exprs& item) {
      const Expr first = item.back() * kChunk;
      OutputRow(task, context, anchor, {item.begin(), item.end() - 1})
          .emit(first, min(first + kChunk, task(width)));
    });
  });
}

}  // namespace ingot::codegen
