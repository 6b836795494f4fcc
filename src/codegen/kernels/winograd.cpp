// Winograd's F(4x4, 3x3). Each 6x6 patch and each filter is evaluated at 36 points; at each point,
// a matrix product sums over the channels; interpolation gives 4x4 outputs. A thread does all three
// for a block of patches, so what lies between them stays in its cache.
#include "codegen/kernels/winograd.h"

#include <algorithm>
#include <array>
#include <numbers>

#include "codegen/kernels/body.h"
#include "codegen/kernels/loops.h"
#include "codegen/kernels/register_tile.h"
#include "core/switches.h"
#include "graph/fold.h"

namespace ingot::codegen {
namespace {

constexpr int kOutputs = 4;
constexpr int kTaps = 3;
constexpr int kSide = kOutputs + kTaps - 1;
constexpr int kPoints = kSide * kSide;

// Along each axis the points are 0, a, -a, b, -b and infinity. With a * b = 1, the rounding error
// is a fraction of what the usual 1 and 2 give.
constexpr double kA = std::numbers::sqrt2 / 2;
constexpr double kB = std::numbers::sqrt2;
constexpr double kAA = 0.5;
constexpr double kBB = 2;

std::array<double, kSide> evaluate_filter(double g0, double g1, double g2) {
  const auto at = [&](double x, double other_squared) {
    return (g0 + (g1 + g2 * x) * x) / (2 * x * x * (x * x - other_squared));
  };
  return {g0, at(kA, kBB), at(-kA, kBB), at(kB, kAA), at(-kB, kAA), g2};
}

Exprs evaluate_patch(const Exprs& d) {
  const auto outer = [&](int i) { return multiply_add(d[i + 2], -(kAA + kBB), d[i] + d[i + 4]); };
  Exprs values = {outer(0)};
  for (const auto& [x, other_squared] : {std::pair(kA, kBB), std::pair(kB, kAA)}) {
    const Expr even = multiply_add(d[2], -other_squared, d[4]);
    const Expr odd = multiply_add(d[1], -other_squared, d[3]);
    values.insert(values.end(), {multiply_add(odd, x, even), multiply_add(odd, -x, even)});
  }
  values.push_back(outer(1));
  return values;
}

Exprs interpolate(const Exprs& m) {
  const Expr even_a = m[1] + m[2];
  const Expr odd_a = m[1] - m[2];
  const Expr even_b = m[3] + m[4];
  const Expr odd_b = m[3] - m[4];
  return {m[0] + even_a + even_b, multiply_add(odd_a, kA, odd_b * kB),
          multiply_add(even_a, kAA, even_b * kBB),
          multiply_add(odd_a, kA * kAA, multiply_add(odd_b, kB * kBB, m[5]))};
}

// [filters, channels, 3, 3] to [filters, channels, 6, 6].
Tensor evaluate_filters(const Tensor& weights) {
  Tensor result(DType::kFloat32, {weights.shape()[0], weights.shape()[1], kSide, kSide});
  auto out = result.elements<float>().begin();
  for (auto g = weights.elements<float>(); !g.empty(); g = g.subspan(kTaps * kTaps)) {
    const std::array columns = {evaluate_filter(g[0], g[3], g[6]),
                                evaluate_filter(g[1], g[4], g[7]),
                                evaluate_filter(g[2], g[5], g[8])};
    for (int i = 0; i < kSide; ++i) {
      for (const double value : evaluate_filter(columns[0][i], columns[1][i], columns[2][i])) {
        *out++ = static_cast<float>(value);
      }
    }
  }
  return result;
}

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
      multiply(first_tile, end_tile, item[1]);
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
            const Exprs values = evaluate_patch(six([&](int i) {
              return (pixels.pointer(i * kSide + j, DType::kFloat32) + channel).load(active);
            }));
            for (int i = 0; i < kSide; ++i) halfway(i, j).store(values[i], {lanes_});
          });
          loop(kSide, [&](Expr i) {
            const Exprs values =
                evaluate_patch(six([&](int j) { return halfway(i, j).load({lanes_}); }));
            for (int j = 0; j < kSide; ++j) {
              (patches_ + ((i * kSide + j) * patch_stride_ + row * row_stride_ + channel))
                  .store(values[j], {lanes_});
            }
          });
        });
  }

  void multiply(Expr first_tile, Expr end_tile, Expr panel) {
    const std::int64_t channels = plan_.channels;
    const Packing packing{.shape = {kPoints, channels, plan_.filters},
                          .strides = {1, kPoints, kPoints * channels},
                          .width = width_,
                          .transform = evaluate_filters};
    const Ptr weights = task_.input(plan_.anchor.weights.buffer, packing);
    const RowTiles& tiles = plan_.tiles;
    loop(kPoints, [&](Expr point) {
      const PanelSlice slice(plan_.tiling,
                             weights + (panel * kPoints + point) * (channels * width_), channels,
                             end_tile - first_tile);
      loop(first_tile, end_tile, 1, [&](Expr tile) {
        const Expr row = tiles.first_row(task_, tile) - tiles.first_row(task_, first_tile);
        const Ptr left = patches_ + (point * patch_stride_ + row * row_stride_);
        tiles.for_height(tiles.rows(task_, tile), [&](int height) {
          RegisterTile registers(slice, height);
          registers.multiply([&](int r) { return left + r * row_stride_; }, channels, 1);
          registers.store(sums_ + (point * sums_stride_ + row * width_));
        });
      });
    });
  }

  void finish_patch(const Exprs& patch, Ptr sums, Expr column, const Lanes& active) {
    loop(kSide, [&](Expr j) {
      const Exprs values = interpolate(
          six([&](int i) { return (sums + (i * kSide + j) * sums_stride_).load({lanes_}); }));
      for (int i = 0; i < kOutputs; ++i) halfway(i, j).store(values[i], {lanes_});
    });
    const Expr height = task_(image_.output[0]);
    const Expr width = task_(image_.output[1]);
    const Expr top = patch[1] * kOutputs;
    const Expr left = patch[2] * kOutputs;
    loop(min(height - top, kOutputs), [&](Expr i) {
      const Exprs values = interpolate(six([&](int j) { return halfway(i, j).load({lanes_}); }));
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
  // With fewer, the transforms cost what the products save. With more, the weights, which grow
  // fourfold, take longer to fetch than to use.
  constexpr std::int64_t kFewestChannels = 32;
  constexpr std::int64_t kMostPairs = 256 * 256;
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
  tiling.block_tiles = 3;  // The patches are stored 36 times over.
  const Plan plan{stage, anchor, channels.offset(),      filters.offset(),
                  grid,  tiling, {product(grid), tiling}};
  const Dims items = {plan.tiles.blocks(), ceil_div(filters, tiling.width())};

  const Var done(convert(0, DType::kBool));
  when(context.evaluate(applies) != 0, [&] {
    // Few ranges, because each evaluates the patches of its first block anew.
    constexpr int kRangesPerWorker = 2;
    done.set(~context.flag_raised_by([&] {
      context.parallel_for(
          product(items),
          [&](Task& task, Expr begin, Expr end) {
            WinogradTask(task, plan).run(items, begin, end);
          },
          kRangesPerWorker);
    }));
  });
  return done.get();
}

}  // namespace ingot::codegen
