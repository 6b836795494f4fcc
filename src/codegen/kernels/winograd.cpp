// Winograd's F(4x4, 3x3). Each 6x6 patch and each filter is evaluated at 36 points; at each point,
// a matrix product sums over the channels; interpolation gives 4x4 outputs. A thread does all three
// for a block of patches, so what lies between them stays in its cache.
#include "codegen/kernels/winograd.h"

#include <algorithm>
#include <array>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/register_tile.h"
#include "codegen/kernels/winograd_points.h"
#include "core/switches.h"
#include "graph/fold.h"

namespace ingot::codegen {
namespace {

using winograd::kOutputs;
using winograd::kPoints;
using winograd::kSide;
using winograd::kTaps;

template <typename Element>
Exprs six(const Element& element) {
  Exprs values;
  for (int i = 0; i < kSide; ++i) values.push_back(element(i));
  return values;
}

struct Plan {
  const graph::Stage& stage;
  const graph::ConvAnchor& anchor;
  std::int64_t channels;
  std::int64_t filters;
  Dims grid;  // [n, patches down, patches across]
  Tiling tiling;
  RowTiles tiles;  // A row of the products is a patch.
  // Whether the filters are stored evaluated along one axis only, which takes half the memory.
  bool halved;
};

class WinogradTask {
 public:
  WinogradTask(Task& task, const Plan& plan)
      : task_(task),
        plan_(plan),
        image_(plan.anchor.patches),
        lanes_(plan.tiling.lanes),
        width_(plan.tiling.width()),
        block_rows_(plan.tiling.block_tiles * plan.tiling.rows),
        // An odd number of cache lines, so that neither rows nor points compete for one set.
        row_stride_(((plan.channels + kLine - 1) / kLine | 1) * kLine),
        patch_stride_(block_rows_ * row_stride_ + kLine),
        sums_stride_(block_rows_ * width_ + kLine),
        patches_(task.scratch(DType::kFloat32, kPoints * patch_stride_)),
        sums_(task.scratch(DType::kFloat32, kPoints * sums_stride_)),
        halfway_(stack_array(DType::kFloat32, kPoints * lanes_)),
        poison_(splat(convert(0, DType::kFloat32), lanes_)) {}

  void run(const Dims& items, Expr begin, Expr end) {
    const Var evaluated_block(-1);
    for_each_position(task_, items, begin, end, [&](const Exprs& item) {
      const Expr first_tile = plan_.tiles.first_tile(task_, item[0]);
      const Expr end_tile = plan_.tiles.first_tile(task_, item[0] + 1);
      when(evaluated_block.get() != item[0], [&] {
        for_each_patch(first_tile, end_tile,
                       [&](const Exprs& patch, Expr row) { evaluate(patch, row); });
        evaluated_block.set(item[0]);
      });
      if (plan_.halved) {
        multiply_by_halved({first_tile, end_tile}, item[1]);
      } else {
        multiply_by_evaluated({first_tile, end_tile}, item[1]);
      }
      for_each_patch(first_tile, end_tile, [&](const Exprs& patch, Expr row) {
        const Expr column = item[1] * width_;
        vector_loop(0, min(plan_.filters - column, width_), lanes_, plan_.filters % lanes_ == 0,
                    [&](Expr j, const Lanes& active) {
                      finish_patch(patch, sums_ + (row * width_ + j), column + j, active);
                    });
      });
    });
    when(any(poison_.get() != 0), [&] { task_.raise_flag(); });
  }

 private:
  static constexpr std::int64_t kLine = kCacheLine / sizeof(float);

  struct Tiles {
    Expr first;
    Expr end;
  };

  void for_each_patch(Expr first_tile, Expr end_tile,
                      const std::function<void(const Exprs&, Expr row)>& body) {
    const Var row(0);
    for_each_position(task_, plan_.grid, plan_.tiles.first_row(task_, first_tile),
                      plan_.tiles.first_row(task_, end_tile), [&](const Exprs& patch) {
                        body(patch, row.get());
                        row.set(row.get() + 1);
                      });
  }

  [[nodiscard]] Ptr halfway(Expr i, Expr j) const { return halfway_ + (i * kSide + j) * lanes_; }

  void evaluate(const Exprs& patch, Expr row) {
    const Words pixels(stack_array(DType::kInt64, kPoints));
    const Ptr zeros = constant_zeros(DType::kFloat32, plan_.channels);
    const graph::Access access{image_.x.access.offset, dense_strides(image_.shape)};
    nested_loops(std::vector(2, std::pair<Expr, Expr>(0, kSide)), [&](const Exprs& within) {
      Exprs position = {patch[0]};
      Expr inside = convert(1, DType::kBool);
      for (const int axis : {0, 1}) {
        const Expr at =
            patch[axis + 1] * kOutputs + within[axis] - task_(image_.window[axis].pad_before);
        inside = inside & (at >= 0) & (at < task_(image_.shape[axis + 1]));
        position.push_back(at);
      }
      const Ptr pixel = task_.input(image_.x.buffer) + offset_of(task_, access, position);
      pixels.set(within[0] * kSide + within[1], select(inside, pixel, zeros));
    });

    vector_loop(
        0, plan_.channels, lanes_, plan_.channels % lanes_ == 0,
        [&](Expr channel, const Lanes& active) {
          loop(kSide, [&](Expr j) {
            const Exprs values = winograd::evaluate_inputs(six([&](int i) {
              return (pixels.pointer(i * kSide + j, DType::kFloat32) + channel).load(active);
            }));
            for (int i = 0; i < kSide; ++i) halfway(i, j).store(values[i], {lanes_});
          });
          loop(kSide, [&](Expr i) {
            const Exprs values =
                winograd::evaluate_inputs(six([&](int j) { return halfway(i, j).load({lanes_}); }));
            for (int j = 0; j < kSide; ++j) {
              (patches_ + ((i * kSide + j) * patch_stride_ + row * row_stride_ + channel))
                  .store(values[j], {lanes_});
            }
          });
        });
  }

  // The panel's part of the weights, which `transform` gives `values` for each filter and channel.
  Ptr weights_of(Expr panel, Tensor (*transform)(const Tensor&), std::int64_t values) {
    const Packing packing{.shape = {values, plan_.channels, plan_.filters},
                          .strides = {1, values, values * plan_.channels},
                          .width = width_,
                          .transform = transform};
    return task_.input(plan_.anchor.weights.buffer, packing) +
           panel * (values * plan_.channels * width_);
  }

  void multiply_by_evaluated(const Tiles& block, Expr panel) {
    const Ptr weights = weights_of(panel, winograd::evaluate_filters, kPoints);
    loop(kPoints, [&](Expr point) {
      const Ptr right = weights + point * (plan_.channels * width_);
      const PanelSlice stream(plan_.tiling, right, plan_.channels, block.end - block.first);
      multiply(block, point, 0, plan_.channels, right, stream);
    });
  }

  void multiply_by_halved(const Tiles& block, Expr panel) {
    // Few enough channels that their taps and a pair of points share the level 1 cache.
    const std::int64_t slice = std::min(64, 2048 / width_);
    const std::int64_t tap_size = plan_.channels * width_;
    const Ptr weights = weights_of(panel, winograd::evaluate_filter_columns, kSide * kTaps);
    const Ptr evaluated = stack_array(DType::kFloat32, 2 * slice * width_);
    loop(kSide, [&](Expr i) {
      const Ptr taps = weights + i * (kTaps * tap_size);
      const PanelSlice stream(plan_.tiling, taps, kTaps * plan_.channels,
                              (block.end - block.first) * (kSide / kTaps));
      // The first and the last point, at which the value is a tap.
      loop(2, [&](Expr last) {
        multiply(block, i * kSide + last * (kSide - 1), 0, plan_.channels,
                 taps + last * ((kTaps - 1) * tap_size), stream);
      });
      loop(0, plan_.channels, slice, [&](Expr first) {
        const Expr depth = plan_.channels % slice == 0 ? slice : min(plan_.channels - first, slice);
        loop(2, [&](Expr pair) {
          evaluate_pair(taps + first * width_, depth, pair,
                        {evaluated, evaluated + slice * width_});
          loop(2, [&](Expr j) {
            multiply(block, i * kSide + 1 + 2 * pair + j, first, depth,
                     evaluated + j * (slice * width_), stream);
          });
        });
      });
    });
  }

  void evaluate_pair(Ptr taps, Expr depth, Expr pair, const std::array<Ptr, 2>& to) const {
    loop(0, depth * width_, width_, [&](Expr row) {
      for (int column = 0; column < width_; column += lanes_) {
        const auto tap = [&](int index) {
          return (taps + row + (index * plan_.channels * width_ + column)).load({lanes_});
        };
        const auto values = winograd::evaluate_taps({tap(0), tap(1), tap(2)}, pair);
        for (const int j : {0, 1}) (to.at(j) + row + column).store(values.at(j), {lanes_});
      }
    });
  }

  // Sums over `depth` channels from `first`. Meanwhile, what follows `stream` is fetched.
  void multiply(const Tiles& block, Expr point, Expr first, Expr depth, Ptr right,
                const PanelSlice& stream) {
    const RowTiles& tiles = plan_.tiles;
    loop(block.first, block.end, 1, [&](Expr tile) {
      const Expr row = tiles.first_row(task_, tile) - tiles.first_row(task_, block.first);
      const Ptr left = patches_ + (point * patch_stride_ + row * row_stride_ + first);
      const Ptr sums = sums_ + (point * sums_stride_ + row * width_);
      tiles.for_height(tiles.rows(task_, tile), [&](int height) {
        RegisterTile registers(stream, height);
        registers.read_from(right);
        registers.multiply([&](int r) { return left + r * row_stride_; }, depth, 1);
        when(first > 0, [&] { registers.add_to(sums); }, [&] { registers.store(sums); });
      });
    });
  }

  void finish_patch(const Exprs& patch, Ptr sums, Expr column, const Lanes& active) {
    loop(kSide, [&](Expr j) {
      const Exprs values = winograd::interpolate(
          six([&](int i) { return (sums + (i * kSide + j) * sums_stride_).load({lanes_}); }));
      for (int i = 0; i < kOutputs; ++i) halfway(i, j).store(values[i], {lanes_});
    });
    const Expr height = task_(image_.output[0]);
    const Expr width = task_(image_.output[1]);
    const Expr top = patch[1] * kOutputs;
    const Expr left = patch[2] * kOutputs;
    loop(min(height - top, kOutputs), [&](Expr i) {
      const Exprs values =
          winograd::interpolate(six([&](int j) { return halfway(i, j).load({lanes_}); }));
      // Zero for as long as every value is finite.
      poison_.set(poison_.get() + ((values[0] + values[1]) + (values[2] + values[3])) * 0);
      const Expr pixel = (patch[0] * height + top + i) * width + left;
      for (int j = 0; j < kOutputs; ++j) {
        when(left + j < width,
             [&] { finish(task_, plan_.stage, {{pixel + j, 0, column}, active}, values[j]); });
      }
    });
  }

  Task& task_;
  const Plan& plan_;
  const graph::Patches& image_;
  int lanes_;
  int width_;
  std::int64_t block_rows_;
  std::int64_t row_stride_;
  std::int64_t patch_stride_;
  std::int64_t sums_stride_;
  Ptr patches_;  // [point, patch, channel]
  Ptr sums_;     // [point, patch, column of the panel]
  Ptr halfway_;  // A patch that is transformed along one axis.
  Var poison_;
};

bool suits(const graph::Stage& stage, const graph::ConvAnchor& anchor) {
  // With fewer, the transforms cost what the products save. With more, the weights, which at
  // least double, take longer to fetch than to use.
  constexpr std::int64_t kFewestChannels = 32;
  constexpr std::int64_t kMostPairs = 512 * 512;
  const graph::Window& window = anchor.patches.window;
  const std::int64_t channels = anchor.patches.shape.back().offset();
  const std::int64_t filters = stage.shape[2].offset();
  const Tensor* weights = graph::known_tensor(anchor.weights.buffer);
  const Dims as_stored = {kTaps, 1, kTaps * kTaps, kTaps * kTaps * channels};
  return weights != nullptr && weights->dtype() == DType::kFloat32 && stage.shape[1] == 1 &&
         weights->shape() == Shape{filters, channels, kTaps, kTaps} &&
         std::ranges::equal(std::span(anchor.weights.access.strides).subspan(1), as_stored) &&
         std::ranges::all_of(window,
                             [](const graph::WindowAxis& axis) {
                               return axis.size == kTaps && axis.stride == 1 && axis.dilation == 1;
                             }) &&
         std::min(channels, filters) >= kFewestChannels && channels * filters <= kMostPairs;
}

}  // namespace

Dim winograd_applies(const graph::Stage& stage) {
  // The size of one image decides, so that a row gets the same answer in any batch.
  constexpr std::int64_t kSmallestSide = 9;
  const auto* anchor = std::get_if<graph::ConvAnchor>(&stage.anchor);
  if (anchor == nullptr || !suits(stage, *anchor)) return 0;
  const Dim side = min(anchor->patches.output[0], anchor->patches.output[1]);
  if (always_at_most(side + 1, kSmallestSide)) return 0;
  return min(max(side + 1 - kSmallestSide, Dim(0)), Dim(1));
}

Expr try_winograd(StageContext& context, const graph::ConvAnchor& anchor) {
  const graph::Stage& stage = context.stage();
  const Dims& output = anchor.patches.output;
  const Dim applies = winograd_applies(stage);
  if (applies == 0 || !context.switches().winograd) return convert(0, DType::kBool);

  const Dim& channels = anchor.patches.shape.back();
  const Dim& filters = stage.shape[2];
  const Dims grid = {anchor.patches.shape[0], ceil_div(output[0], kOutputs),
                     ceil_div(output[1], kOutputs)};
  Tiling tiling =
      choose_tiling(context, DType::kFloat32, product(grid), channels * kPoints, 1, filters, true);
  // Wider vectors get through the weights sooner, and so wait for them at a smaller size.
  constexpr std::int64_t kPairsTimesLanes = 128 * 128 * 16;
  const bool halved = (channels * filters).offset() * tiling.lanes >= kPairsTimesLanes;
  // The patches are stored 36 times over, so a block is tall only to pay for evaluating filters.
  tiling.block_tiles = halved ? 9 : 3;
  const Plan plan{stage, anchor, channels.offset(),       filters.offset(),
                  grid,  tiling, {product(grid), tiling}, halved};
  const Dims items = {plan.tiles.blocks(), ceil_div(filters, tiling.width())};

  const Var done(convert(0, DType::kBool));
  when(context.evaluate(applies) != 0, [&] {
    // Few ranges, because each evaluates the patches of its first block anew.
    const int ranges_per_worker = halved ? 1 : 2;
    done.set(~context.flag_raised_by([&] {
      context.parallel_for(
          product(items),
          [&](Task& task, Expr begin, Expr end) {
            WinogradTask(task, plan).run(items, begin, end);
          },
          ranges_per_worker);
    }));
  });
  return done.get();
}

}  // namespace ingot::codegen
