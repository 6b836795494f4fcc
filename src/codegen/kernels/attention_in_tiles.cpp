// for each head and block of rows:               shared between threads
//   if its keys and values are new, pack them
//   scores = queries times keys                  a block's stay in cache
//   for each few rows, the softmax, in place
//   result = scores times values, and the epilogue
#include <algorithm>

#include "codegen/kernels/attention_weights.h"
#include "codegen/kernels/register_tile.h"
#include "codegen/shuffle.h"

namespace ingot::codegen {
namespace {

constexpr DType kFloat = DType::kFloat32;

// A tile of sums is six rows by an eighth of the registers, which leaves enough for its factors.
// The last row of a block is repeated up to half a tile, so there are only two heights to compile.
constexpr int kTileRows = 6;
constexpr int kHalfTile = kTileRows / 2;
constexpr int kRegistersPerVector = 8;
constexpr std::int64_t kBlockRows = 48;
// Of a panel of values: what the level 1 cache can keep while the weights pass through it.
constexpr int kSliceElements = 8192;

// Rows of floats.
struct Matrix {
  Ptr start;
  Expr stride;

  [[nodiscard]] Ptr at(Expr row, Expr column) const { return start + (row * stride + column); }
  [[nodiscard]] Matrix from(Expr row, Expr column) const { return {at(row, column), stride}; }
};

class Tiles {
 public:
  Tiles(const StageContext& context, Task& task, const graph::AttentionAnchor& anchor)
      : task_(task),
        stage_(context.stage()),
        anchor_(anchor),
        lanes_(context.lanes(kFloat)),
        loads_ahead_(context.geometry().source_order),
        m_(stage_.shape.end()[-2]),
        n_(stage_.shape.back()),
        key_width_(context.geometry().vector_registers / kRegistersPerVector * lanes_),
        value_width_(even_width()),
        padded_depth_(rounded_up(anchor.depth, lanes_)),
        padded_length_(rounded_up(anchor.length, lanes_)),
        keys_(task.scratch(kFloat, rounded_up(anchor.length, key_width_) * padded_depth_)),
        values_(task.scratch(kFloat, rounded_up(n_, value_width_) * anchor.length)),
        queries_(rows_of(padded_depth_)),
        // An odd number of cache lines spreads the rows over the cache's sets.
        scores_(rows_of(rounded_up(anchor.length, 2 * kFloatsInALine) + kFloatsInALine)),
        sums_(rows_of(value_width_)),
        scales_(stack_array(kFloat, kBlockRows)),
        tame_(convert(0, DType::kBool)) {}

  void run(const Dims& items, Expr begin, Expr end) {
    const Var packed(-1);
    for_each_position(task_, items, begin, end, [&](const Exprs& item) {
      const AttentionHead head(task_, stage_, lanes_, {item.begin(), item.end() - 1});
      when(head.group() != packed.get(), [&] {
        pack_keys(head);
        pack_values(head);
        packed.set(head.group());
      });
      const Expr first = item.back() * kBlockRows;
      const Block block{head, first, min(task_(m_) - first, kBlockRows)};
      copy_queries(block);
      multiply_by_keys(block);
      multiply_by_values(block, weigh_rows(block));
    });
  }

 private:
  using TileHook = std::function<void(Expr first_row)>;

  struct Block {
    const AttentionHead& head;
    Expr first;
    Expr rows;

    [[nodiscard]] Expr padded_rows() const {
      return (rows + (kHalfTile - 1)) / kHalfTile * kHalfTile;
    }
    [[nodiscard]] Expr row(Expr index) const { return first + min(index, rows - 1); }
  };

  // Of the fewest panels that hold the values.
  [[nodiscard]] int even_width() const {
    if (!n_.constant()) return key_width_;
    const Dim panels = ceil_div(n_, key_width_);
    return static_cast<int>(rounded_up(ceil_div(n_, panels), lanes_).offset());
  }

  Matrix rows_of(const Dim& stride) {
    return {task_.scratch(kFloat, min(rounded_up(m_, kHalfTile), kBlockRows) * stride),
            task_(stride)};
  }

  // The panel of [depth, width] that has this key, from its column on.
  Matrix key_panel(Expr key) {
    const Expr column = key & (key_width_ - 1);
    return {keys_ + ((key - column) * task_(padded_depth_) + column), key_width_};
  }

  // Of [length, width].
  Matrix value_panel(Expr first_channel) {
    return {values_ + first_channel * task_(anchor_.length), value_width_};
  }

  void for_depth(const VectorBody& body) {
    vector_loop(0, task_(anchor_.depth), lanes_, divides(lanes_, anchor_.depth), body);
  }

  // The columns of the panel of values that begins at `first`.
  void for_columns(Expr first, const VectorBody& body) {
    if (divides(value_width_, n_)) {
      for (int column = 0; column < value_width_; column += lanes_) body(column, {lanes_});
    } else {
      vector_loop(0, min(task_(n_) - first, value_width_), lanes_, divides(lanes_, n_), body);
    }
  }

  void pack_keys(const AttentionHead& head) {
    const Expr length = task_(anchor_.length);
    if (head.has_transposed_keys()) {
      loop(task_(anchor_.depth), [&](Expr channel) {
        const auto copy = [&](Expr key, const Lanes& active) {
          key_panel(key).at(channel, 0).store(head.channel_of_keys(key, channel, active), {lanes_});
        };
        vector_loop(0, length, lanes_, divides(lanes_, anchor_.length), copy);
      });
      return;
    }
    // First each square goes to its place, which reads memory in order, and then it is transposed.
    loop(0, length, lanes_, [&](Expr first) {
      const Matrix panel = key_panel(first);
      loop(lanes_, [&](Expr i) {
        for_depth([&](Expr channel, const Lanes& active) {
          const Expr key = head.key(min(first + i, length - 1), channel, active);
          panel.at(channel + i, 0).store(key, {lanes_});
        });
      });
      loop(0, task_(padded_depth_), lanes_, [&](Expr channel) {
        Exprs square;
        for (int i = 0; i < lanes_; ++i) square.push_back(panel.at(channel + i, 0).load({lanes_}));
        square = transposed(square);
        for (int i = 0; i < lanes_; ++i) panel.at(channel + i, 0).store(square[i], {lanes_});
      });
    });
  }

  void pack_values(const AttentionHead& head) {
    constexpr double kHuge = 0x1p127 / INGOT_MAX_EXTENT;
    const Var wild(splat(convert(0, DType::kBool), lanes_));
    loop(task_(anchor_.length), [&](Expr key) {
      loop(0, task_(n_), value_width_, [&](Expr first) {
        const Ptr to = value_panel(first).at(key, 0);
        // Stale memory could hold subnormal numbers, which are slow to multiply.
        if (!divides(value_width_, n_)) to.store(0, {value_width_});
        for_columns(first, [&](Expr column, const Lanes& active) {
          const Expr value = head.value(key, first + column, active);
          (to + column).store(value, {lanes_});
          wild.set(wild.get() | ~(abs(value) < kHuge));
        });
      });
    });
    tame_.set(~any(wild.get()));
  }

  void copy_queries(const Block& block) {
    loop(block.padded_rows(), [&](Expr index) {
      for_depth([&](Expr channel, const Lanes& active) {
        queries_.at(index, channel)
            .store(block.head.query(block.row(index), channel, active), {lanes_});
      });
    });
  }

  // [height, depth] times [depth, width], row by row.
  std::vector<Var> multiply_tile(const Matrix& left, const Matrix& right, int height, Expr depth,
                                 int width) {
    constexpr int kUnroll = 4;
    std::vector<Var> sums = accumulators(height * width / lanes_, graph::Scalar{kFloat}, lanes_);
    const auto step = [&](Expr k, int ahead) {
      Exprs columns;
      for (int j = 0; j < width; j += lanes_) {
        columns.push_back(right.from(k, 0).at(ahead, j).load({lanes_}));
      }
      auto sum = sums.begin();
      const auto load = [&](int r) { return splat((left.at(r, 0) + k + ahead).load(), lanes_); };
      for_each_element(height, loads_ahead_, load, [&](Expr element) {
        for (const Expr& column : columns) {
          sum->set(multiply_add(element, column, sum->get()));
          ++sum;
        }
      });
    };
    const Expr unrolled = height == kTileRows ? depth & -kUnroll : 0;
    loop(0, unrolled, kUnroll, [&](Expr k) {
      for (int i = 0; i < kUnroll; ++i) step(k, i);
    });
    loop(unrolled, depth, 1, [&](Expr k) { step(k, 0); });
    return sums;
  }

  // For all the rows of the block. The products are added to `result` if it `accumulates`.
  void multiply(const Block& block, const Matrix& left, const Matrix& right, Expr depth, int width,
                const Matrix& result, bool accumulates, const TileHook& before_tile) {
    const auto tile = [&](Expr row, int height) {
      const std::vector<Var> sums = multiply_tile(left.from(row, 0), right, height, depth, width);
      auto sum = sums.begin();
      for (int r = 0; r < height; ++r) {
        for (int j = 0; j < width; j += lanes_, ++sum) {
          const Ptr to = result.from(row, 0).at(r, 0) + j;
          to.store(accumulates ? to.load({lanes_}) + sum->get() : sum->get(), {lanes_});
        }
      }
    };
    const Expr whole = block.padded_rows() / kTileRows * kTileRows;
    loop(0, whole, kTileRows, [&](Expr row) {
      before_tile(block.first + row);
      tile(row, kTileRows);
    });
    when(whole < block.rows, [&] { tile(whole, kHalfTile); });
  }

  // The rows of a head lie too far apart for the processor to see them coming, so the tiles of a
  // product's first panel each fetch as many as they have rows.
  TileHook prefetcher(Expr first_key, const std::function<void(Expr row)>& prefetch) {
    constexpr int kMostElements = 1 << 16;  // A larger head would push this one out of the cache.
    const Expr is_small = task_(anchor_.length * (anchor_.depth + n_)) <= kMostElements;
    return [=](Expr row) {
      when(is_small & (first_key == 0), [&] { loop(row, row + kTileRows, 1, prefetch); });
    };
  }

  void multiply_by_keys(const Block& block) {
    const auto prefetch = [&](Expr row) { block.head.prefetch_next_query_and_key(row); };
    const auto panels = [&](Expr begin, Expr end, int width) {
      loop(begin, end, width, [&](Expr key) {
        multiply(block, queries_, key_panel(key), task_(anchor_.depth), width, scores_.from(0, key),
                 /*accumulates=*/false, prefetcher(key, prefetch));
      });
    };
    const Expr whole = task_(padded_length_) & -key_width_;
    panels(0, whole, key_width_);
    panels(whole, task_(padded_length_), lanes_);
  }

  // Returns how many keys count for any of the rows.
  Expr weigh_rows(const Block& block) {
    const Var live_keys(0);
    loop(0, block.rows, kHalfTile, [&](Expr index) {
      ScoreRows products{{}, scores_.at(index, 0), scores_.stride};
      for (int r = 0; r < kHalfTile; ++r) products.rows.push_back(block.row(index + r));
      const Shortcuts left = weigh(task_, anchor_, block.head, lanes_, products, tame_.get());
      for (int r = 0; r < kHalfTile; ++r) (scales_ + (index + r)).store(left.scales[r]);
      live_keys.set(max(live_keys.get(), left.live_keys));
    });
    return min(live_keys.get(), task_(anchor_.length));
  }

  void multiply_by_values(const Block& block, Expr length) {
    const auto prefetch = [&](Expr row) { block.head.prefetch_result_and_next_value(row); };
    const int slice = kSliceElements / value_width_;
    loop(0, task_(n_), value_width_, [&](Expr first) {
      loop(block.padded_rows(), [&](Expr index) { sums_.at(index, 0).store(0, {value_width_}); });
      loop(0, length, slice, [&](Expr key) {
        multiply(block, scores_.from(0, key), value_panel(first).from(key, 0),
                 min(length - key, slice), value_width_, sums_, /*accumulates=*/true,
                 prefetcher(key, prefetch));
      });
      loop(block.rows, [&](Expr index) {
        for_columns(first, [&](Expr column, const Lanes& active) {
          block.head.finish(block.first + index, first + column, active,
                            sums_.at(index, column).load({lanes_}) * (scales_ + index).load());
        });
      });
    });
  }

  Task& task_;
  const graph::Stage& stage_;
  const graph::AttentionAnchor& anchor_;
  int lanes_;
  bool loads_ahead_;
  Dim m_;
  Dim n_;
  int key_width_;
  int value_width_;
  Dim padded_depth_;
  Dim padded_length_;
  Ptr keys_;
  Ptr values_;
  Matrix queries_;
  Matrix scores_;
  Matrix sums_;
  Ptr scales_;
  Var tame_;  // Whether the packed values are; see weigh.
};

}  // namespace

void emit_attention_in_tiles(StageContext& context, const graph::AttentionAnchor& anchor) {
  // Few, because each range packs its keys and values anew.
  constexpr int kRangesPerWorker = 6;
  const Dims& shape = context.stage().shape;
  Dims items(shape.begin(), shape.end() - 1);
  items.back() = ceil_div(items.back(), kBlockRows);
  const auto run = [&](Task& task, Expr begin, Expr end) {
    Tiles(context, task, anchor).run(items, begin, end);
  };
  context.parallel_for(product(items), run, kRangesPerWorker);
}

}  // namespace ingot::codegen
