#include "codegen/kernels/left_rows.h"

#include "codegen/kernels/body.h"

namespace ingot::codegen {
namespace {

class MatrixRows : public LeftRows {
 public:
  MatrixRows(Task& task, graph::Operand matrix)
      : task_(task), matrix_(std::move(matrix)), start_(task.input(matrix_.buffer)) {}

  void begin_block(const Exprs& batch, Expr /*first*/, Expr /*end*/) override {
    start_.set(task_.input(matrix_.buffer) + offset_of(task_, matrix_.access, batch));
  }

  void feed(Expr first, Expr begin, Expr end, const Reader& read) override {
    const Dims& strides = matrix_.access.strides;
    const Expr row_stride = task_(strides[strides.size() - 2]);
    const Ptr corner = start_.get() + (first * row_stride + begin * task_(strides.back()));
    read([&](int row) { return corner + row * row_stride; }, end - begin, task_(strides.back()));
  }

 private:
  Task& task_;
  graph::Operand matrix_;
  PtrVar start_;
};

// Without masks, which few processors have for narrow elements: the last vector overlaps instead.
void copy_run(Ptr from, Expr stride, Ptr to, Expr length, int lanes) {
  while (lanes > 1 && lanes > length.constant().value_or(lanes)) lanes /= 2;
  const auto copy = [&](Expr i, int count) {
    (to + i).store(convert((from + i * stride).load({count}), to.element()), {count});
  };
  when(
      stride.constant() == 1 ? length >= lanes : Expr(0),
      [&] {
        loop(0, length - lanes, lanes, [&](Expr i) { copy(i, lanes); });
        copy(length - lanes, lanes);
      },
      [&] { loop(length, [&](Expr i) { copy(i, 1); }); });
}

class WordRows : public LeftRows {
 public:
  WordRows(Task& task, std::unique_ptr<LeftRows> source, const Tiling& tiling, const Dim& depth,
           const Dim& units)
      : source_(std::move(source)),
        tiling_(tiling),
        units_(task(units)),
        row_stride_(task(stride_for(depth))),
        block_(task.scratch(DType::kInt32, stride_for(depth) * tiling.block_rows())),
        first_row_(0) {}

  void begin_block(const Exprs& batch, Expr first, Expr end) override {
    source_->begin_block(batch, first, end);
    first_row_.set(first);
    loop(first, end, 1, [&](Expr row) {
      const PtrVar to((block_ + (row - first) * row_stride_).as(tiling_.factor_dtype()));
      source_->feed(row, 0, units_, [&](const auto& row_start, Expr length, Expr stride) {
        copy_run(row_start(0), stride, to.get(), length, tiling_.lanes * tiling_.group);
        to.set(to.get() + length);
      });
    });
  }

  void feed(Expr first, Expr begin, Expr end, const Reader& read) override {
    const Ptr corner = block_ + ((first - first_row_.get()) * row_stride_ + begin);
    read([&](int row) { return corner + row * row_stride_; }, end - begin, 1);
  }

 private:
  // An odd number of cache lines, so that rows do not compete for one set.
  [[nodiscard]] Dim stride_for(const Dim& depth) const {
    constexpr std::int64_t kLine = kCacheLine / sizeof(std::int32_t);
    return (ceil_div(depth, 2 * kLine * tiling_.group) * 2 + 1) * kLine;
  }

  std::unique_ptr<LeftRows> source_;
  const Tiling& tiling_;
  Expr units_;
  Expr row_stride_;
  Ptr block_;
  Var first_row_;
};

class WordsInPlace : public LeftRows {
 public:
  WordsInPlace(std::unique_ptr<LeftRows> source, int group, int joined_units)
      : source_(std::move(source)), group_(group), joined_units_(joined_units) {}

  void begin_block(const Exprs& batch, Expr first, Expr end) override {
    source_->begin_block(batch, first, end);
  }

  void feed(Expr first, Expr begin, Expr end, const Reader& read) override {
    source_->feed(first, begin * joined_units_, end * joined_units_,
                  [&](const auto& row_start, Expr length, Expr /*stride*/) {
                    read([&](int row) { return row_start(row).as(DType::kInt32); }, length / group_,
                         1);
                  });
  }

 private:
  std::unique_ptr<LeftRows> source_;
  int group_;
  int joined_units_;
};

}  // namespace

std::unique_ptr<LeftRows> words_in_place(std::unique_ptr<LeftRows> source, int group,
                                         int joined_units) {
  return std::make_unique<WordsInPlace>(std::move(source), group, joined_units);
}

std::unique_ptr<LeftRows> matrix_rows(Task& task, graph::Operand matrix) {
  return std::make_unique<MatrixRows>(task, std::move(matrix));
}

std::unique_ptr<LeftRows> rows_of_words(Task& task, std::unique_ptr<LeftRows> source,
                                        const Tiling& tiling, const Dim& depth, const Dim& units) {
  return std::make_unique<WordRows>(task, std::move(source), tiling, depth, units);
}

}  // namespace ingot::codegen
