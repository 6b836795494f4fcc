// for each band of the output's rows:
//   for each panel of the channels in the middle:
//     for each row of the band:
//       the first convolution adds to a ring the rows that the window has not yet seen
//       the window slides along the ring
//   the last convolution, if there is one, multiplies the band
//
// Threads share out rows. Without a last convolution panels are independent, so they share out
// those first, and a band is as tall as it can be.
#include <algorithm>

#include "codegen/kernels/body.h"
#include "codegen/kernels/gemm.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/paired_tile.h"
#include "codegen/kernels/register_tile.h"
#include "codegen/kernels/window_row.h"

namespace ingot::codegen {
namespace {

using graph::Patches;
using graph::Stage;
using graph::WindowAxis;

constexpr DType kFloat = DType::kFloat32;
// Of the output, between two runs of the last convolution.
constexpr std::int64_t kBandRows = 2;

// A convolution of the chain.
struct Product {
  Product(const StageContext& context, const Stage& link)
      : anchor(std::get<graph::ConvAnchor>(link.anchor)),
        filters(link.shape[2].offset()),
        tiling(tiling_for_row(context, anchor.patches.output[1], filters)) {
    const Patches& patches = anchor.patches;
    const Dims taps = {1, patches.window[0].size, patches.window[1].size, patches.shape.back()};
    depth = product(taps).offset();
    packing = packing_for(anchor.weights, joined(taps, {filters}), 1, tiling.width()).value();
  }

  void pair_if_narrow(const StageContext& context) {
    const std::optional<Tiling> paired = paired_tiling(context, depth, filters);
    if (!paired) return;
    tiling = *paired;
    packing.width = filters;
    packing.group = 2;
  }

  [[nodiscard]] bool is_paired() const { return packing.group == 2; }
  [[nodiscard]] std::int64_t panels() const {
    return (filters + tiling.width() - 1) / tiling.width();
  }

  const graph::ConvAnchor& anchor;
  std::int64_t filters;
  Tiling tiling;
  std::int64_t depth = 0;
  Packing packing;
};

// Neighbouring filters of a Product, as vectors.
struct Panel {
  Expr index;
  Expr column;
  std::vector<Lanes> vectors;
};

// Emits `body` for a whole panel and for a ragged last one, and runs the one for `index`.
void with_panel(const Product& product, Expr index, const std::function<void(const Panel&)>& body) {
  const int lanes = product.tiling.lanes;
  const int width = product.tiling.width();
  const auto with_columns = [&](std::int64_t columns) {
    Panel panel{index, index * width, std::vector(columns / lanes, Lanes{lanes})};
    if (columns % lanes != 0) panel.vectors.push_back(first_lanes(lanes, columns % lanes));
    body(panel);
  };
  const std::int64_t rest = product.filters % width;
  if (rest == 0 || product.panels() == 1) return with_columns(rest == 0 ? width : rest);
  when(index + 1 < product.panels(), [&] { with_columns(width); }, [&] { with_columns(rest); });
}

struct Plan {
  const Stage& stage;
  const std::vector<Stage>& links;
  Product first;
  std::optional<Product> last;
};

class ChainTask {
 public:
  ChainTask(Task& task, const Plan& plan)
      : task_(task),
        plan_(plan),
        window_(std::get<graph::ChannelwiseAnchor>(plan.links[1].anchor)),
        down_(window_.patches.window[0]),
        across_(window_.patches.window[1]),
        input_width_(window_.patches.shape[2]),
        output_width_(window_.patches.output[1]),
        lanes_(plan.first.tiling.lanes),
        width_(plan.first.tiling.width()),
        ring_width_(max(across_.pad_before + input_width_,
                        (output_width_ - 1) * across_.stride + across_.size)),
        ring_rows_((plan.last ? plan.first.panels() : 1) * down_.size),
        rings_(task.scratch(kFloat, ring_width_ * ring_rows_ * width_)) {
    if (plan.last) band_ = task.scratch(kFloat, output_width_ * kBandRows * band_stride());
  }

  /// `items` is [images, panels or 1, rows].
  void run(const Dims& items, Expr begin, Expr end) {
    loop(ring_rows_, [&](Expr row) {
      const Ptr start = rings_ + row * task_(ring_width_ * width_);
      pad(start, 0, across_.pad_before);
      pad(start, across_.pad_before + input_width_, ring_width_);
    });
    const Var next(begin);
    while_loop([&] { return next.get() < end; },
               [&] {
                 const Exprs item = unravel(task_, items, next.get());
                 const Rows rows{item[0], item[2],
                                 min(item[2] + (end - next.get()), task_(items[2]))};
                 if (plan_.last) {
                   run_bands(rows);
                 } else {
                   run_panel(item[1], rows, rows.first);
                 }
                 next.set(next.get() + (rows.end - rows.first));
               });
  }

 private:
  // Of the output.
  struct Rows {
    Expr image;
    Expr first;
    Expr end;
  };

  void run_bands(const Rows& rows) {
    loop(rows.first, rows.end, kBandRows, [&](Expr first) {
      const Rows band{rows.image, first, min(first + kBandRows, rows.end)};
      loop(plan_.first.panels(), [&](Expr panel) { run_panel(panel, band, rows.first); });
      loop(plan_.last->panels(), [&](Expr index) {
        with_panel(*plan_.last, index, [&](const Panel& panel) { finish_band(panel, band); });
      });
    });
  }

  // The ring holds nothing of use at the row `start`.
  void run_panel(Expr index, const Rows& rows, Expr start) {
    const Product& first = plan_.first;
    const Expr tiles = task_(ceil_div(input_width_, first.tiling.rows) * down_.stride);
    const PanelSlice weights = weights_of(first, index, max(tiles * (rows.end - rows.first), 1));
    with_panel(first, index, [&](const Panel& panel) {
      loop(rows.first, rows.end, 1, [&](Expr y) {
        const Expr top = y * down_.stride;
        loop(select(y == start, top, top + (down_.size - down_.stride)), top + down_.size, 1,
             [&](Expr padded_y) { add_to_ring(panel, weights, rows.image, padded_y); });
        slide(panel, rows, y);
      });
    });
  }

  PanelSlice weights_of(const Product& product, Expr panel, Expr tiles) {
    const Ptr all = task_.input(product.anchor.weights.buffer, product.packing);
    return {product.tiling, all + panel * (product.depth * product.tiling.width()), product.depth,
            tiles};
  }

  Ptr ring_row(const Panel& panel, Expr slot) {
    return rings_ +
           ((plan_.last ? panel.index * down_.size : 0) + slot) * task_(ring_width_ * width_);
  }

  void pad(Ptr row, const Dim& begin, const Dim& end) {
    const Expr nothing(graph::identity_of(window_.combine, kFloat));
    loop(task_(begin * width_), task_(end * width_), lanes_,
         [&](Expr at) { (row + at).store(nothing, {lanes_}); });
  }

  void for_each_tile(const Dim& pixels, const Tiling& tiling,
                     const std::function<void(Expr x, int count)>& body) {
    const RowTiles tiles(pixels, tiling);
    loop(task_(ceil_div(pixels, tiling.rows)), [&](Expr tile) {
      const Expr x = tiles.first_row(task_, tile);
      tiles.for_height(tiles.rows(task_, tile), [&](int count) { body(x, count); });
    });
  }

  // Row by row. The array that they pass through is optimised away.
  static Exprs sums_of(const RegisterTile& tile, const Tiling& tiling, int height) {
    const Ptr array = stack_array(kFloat, std::int64_t{height} * tiling.width());
    tile.store(array);
    Exprs sums;
    for (int i = 0; i < height * tiling.vectors; ++i) {
      sums.push_back((array + i * tiling.lanes).load({tiling.lanes}));
    }
    return sums;
  }

  void add_to_ring(const Panel& panel, const PanelSlice& weights, Expr image, Expr padded_y) {
    const Ptr row = ring_row(panel, padded_y % down_.size);
    const Expr y = padded_y - task_(down_.pad_before);
    when((y >= 0) & (y < task_(window_.patches.shape[1])),
         [&] { convolve_row(panel, weights, image, y, row + task_(across_.pad_before * width_)); },
         [&] { pad(row, 0, ring_width_); });
  }

  void convolve_row(const Panel& panel, const PanelSlice& weights, Expr image, Expr y, Ptr to) {
    const Tiling& tiling = plan_.first.tiling;
    const Patches& patches = plan_.first.anchor.patches;
    const graph::Access input{patches.x.access.offset, dense_strides(patches.shape)};
    const std::int64_t channels = patches.shape.back().offset();
    const Expr first_pixel = (image * task_(patches.output[0]) + y) * task_(input_width_);
    for_each_tile(input_width_, tiling, [&](Expr x, int count) {
      RegisterTile tile(weights, count);
      loop(patches.window[0].size, [&](Expr tap) {
        const Exprs corner = {image, y * patches.window[0].stride + tap,
                              x * patches.window[1].stride};
        const Ptr from = task_.input(patches.x.buffer) + offset_of(task_, input, corner);
        tile.multiply([&](int i) { return from + i * patches.window[1].stride * channels; },
                      patches.window[1].size * channels, 1);
      });
      const Exprs sums = sums_of(tile, tiling, count);
      for (int v = 0; v < std::ssize(panel.vectors); ++v) {
        Exprs values;
        for (int i = 0; i < count; ++i) {
          const Span span{{first_pixel + x + i, 0, panel.column + v * lanes_}, panel.vectors[v]};
          values.push_back(
              evaluate(task_, plan_.links[0].body, span, sums[i * tiling.vectors + v]));
        }
        // Only now, so that the pixels can share what the epilogue loads.
        for (int i = 0; i < count; ++i) {
          (to + ((x + i) * width_ + v * lanes_)).store(values[i], {lanes_});
        }
      }
    });
  }

  void slide(const Panel& panel, const Rows& rows, Expr y) {
    constexpr int kPixels = 8;
    const Lanes& last = panel.vectors.back();
    const auto whole = std::ssize(panel.vectors) - (last.mask ? 1 : 0);
    const Expr top_slot = y * down_.stride % down_.size;
    const Tiling tiling{.dtype = kFloat, .rows = kPixels, .block_tiles = 1};
    for_each_tile(output_width_, tiling, [&](Expr x, int count) {
      const auto one_vector = [&](Expr j, const Lanes& active) {
        const Exprs totals =
            window_totals(panel, top_slot, x * (across_.stride * width_) + j, j, count);
        Exprs values;
        for (int i = 0; i < count; ++i) {
          const Span span{{rows.image, y, x + i, panel.column + j}, active};
          if (plan_.last) {
            values.push_back(evaluate(task_, plan_.links[1].body, span, totals[i]));
          } else {
            finish(task_, plan_.stage, span, totals[i]);
          }
        }
        for (int i = 0; i < std::ssize(values); ++i) {
          (band_at(y - rows.first, x + i) + (panel.column + j)).store(values[i], {lanes_});
        }
      };
      loop(0, whole * lanes_, lanes_, [&](Expr j) { one_vector(j, {lanes_}); });
      if (last.mask) one_vector(whole * lanes_, last);
    });
  }

  // Of `count` pixels from the element `start` of the ring's rows, in the panel's column `j`.
  Exprs window_totals(const Panel& panel, Expr top_slot, Expr start, Expr j, int count) {
    const std::vector<Var> totals =
        accumulators(count, graph::identity_of(window_.combine, kFloat), lanes_);
    loop(down_.size, [&](Expr tap_y) {
      const Expr slot = top_slot + tap_y;
      const Ptr from = ring_row(panel, select(slot < down_.size, slot, slot - down_.size)) + start;
      add_window_row(
          window_, totals, [&](std::int64_t x) { return (from + x * width_).load({lanes_}); },
          [&](int tap_x) {
            const Dims shape = {down_.size, across_.size, plan_.first.filters};
            const Ptr all = task_.input(window_.weights->buffer,
                                        packing_for(*window_.weights, shape, 0, width_));
            const Expr tap = (panel.index * down_.size + tap_y) * across_.size + tap_x;
            return (all + (tap * width_ + j)).load({lanes_});
          });
    });
    Exprs values;
    for (const Var& total : totals) values.push_back(total.get());
    return values;
  }

  [[nodiscard]] std::int64_t band_stride() const { return plan_.first.panels() * width_; }

  Ptr band_at(Expr row, Expr x) {
    return band_.value() + (row * task_(output_width_) + x) * band_stride();
  }

  [[nodiscard]] Exprs multiply_band(const PanelSlice& weights, Ptr from, int count) const {
    const Product& last = plan_.last.value();
    const auto pixel = [&](int i) { return from + i * band_stride(); };
    if (last.is_paired()) {
      return multiply_in_pairs(last.tiling, count, pixel, weights.start(), last.depth,
                               last.filters);
    }
    RegisterTile tile(weights, count);
    tile.multiply(pixel, last.depth, 1);
    return sums_of(tile, last.tiling, count);
  }

  void finish_band(const Panel& panel, const Rows& band) {
    const Product& last = *plan_.last;
    const PanelSlice weights = weights_of(last, panel.index, 1);
    loop(band.first, band.end, 1, [&](Expr y) {
      const Expr first_pixel =
          (band.image * task_(window_.patches.output[0]) + y) * task_(output_width_);
      for_each_tile(output_width_, last.tiling, [&](Expr x, int count) {
        const auto position = [&](int i, int v) {
          return Exprs{first_pixel + x + i, 0, panel.column + v * lanes_};
        };
        const Exprs sums = multiply_band(weights, band_at(y - band.first, x), count);
        for (int i = 0; i < count; ++i) {
          for (int v = 0; v < std::ssize(panel.vectors); ++v) {
            finish(task_, plan_.stage, {position(i, v), panel.vectors[v]},
                   sums[i * last.tiling.vectors + v]);
          }
        }
      });
    });
  }

  Task& task_;
  const Plan& plan_;
  const graph::ChannelwiseAnchor& window_;
  const WindowAxis& down_;
  const WindowAxis& across_;
  Dim input_width_;  // Of the window's input, and of its output.
  Dim output_width_;
  int lanes_;
  int width_;       // Of a panel.
  Dim ring_width_;  // With the padding on both sides.
  std::int64_t ring_rows_;
  Ptr rings_;                // [panel, row, pixel, column]
  std::optional<Ptr> band_;  // [row, pixel, channel]
};

}  // namespace

void emit_stage(StageContext& context, const graph::ChainAnchor& anchor) {
  Plan plan{context.stage(), anchor.links, {context, anchor.links[0]}, {}};
  if (anchor.links.size() > 2) plan.last.emplace(context, anchor.links[2]).pair_if_narrow(context);
  // With a last convolution, every band reads all the weights, which then stay in cache.
  plan.first.tiling.streams = !plan.last && plan.first.panels() > 1;

  const Dims& image = anchor.links[1].shape;
  const Dims items = {image[0], plan.last ? 1 : plan.first.panels(), image[1]};
  // Few ranges, because each fills its ring anew.
  constexpr int kRangesPerWorker = 2;
  context.parallel_for(
      product(items),
      [&](Task& task, Expr begin, Expr end) { ChainTask(task, plan).run(items, begin, end); },
      kRangesPerWorker);
}

}  // namespace ingot::codegen
