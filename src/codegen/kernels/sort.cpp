// Sorting, a row to a thread. Elements become unsigned keys that ascend in the wanted order. Once
// enough are held, the last of them bars the others, and most vectors cost one comparison.
#include "codegen/kernels/body.h"
#include "codegen/kernels/kernels.h"
#include "codegen/kernels/loops.h"

namespace ingot::codegen {
namespace {

// Up to so many results are kept in order by insertion. More pay for a radix sort's tables.
constexpr std::int64_t kFewResults = 32;
constexpr int kDigitBits = 8;
constexpr std::int64_t kDigits = 1 << kDigitBits;

DType bits_of(DType dtype) {
  const std::size_t size = size_of(dtype);
  if (size > 2) return size == 4 ? DType::kUInt32 : DType::kUInt64;
  return size == 1 ? DType::kUInt8 : DType::kUInt16;
}

DType key_type(DType dtype) { return size_of(dtype) == 8 ? DType::kUInt64 : DType::kUInt32; }

std::uint64_t infinity_bits(DType dtype) {
  if (size_of(dtype) == 2) return dtype == DType::kFloat16 ? 0x7C00 : 0x7F80;
  return dtype == DType::kFloat32 ? 0x7F80'0000 : 0x7FF0'0000'0000'0000;
}

// Both zeros share a key, and so do all NaNs.
Expr ascending_key(Expr x) {
  const DType dtype = x.dtype();
  if (dtype == DType::kBool || dtype == bits_of(dtype)) return convert(x, key_type(dtype));
  const Expr bits = convert(bit_cast(x, bits_of(dtype)), key_type(dtype));
  const std::uint64_t sign = std::uint64_t{1} << (8 * size_of(dtype) - 1);
  if (!is_float(dtype)) return bits ^ sign;
  const Expr magnitude = bits & (sign - 1);
  const Expr key = select(bits == magnitude, sign + magnitude, sign - magnitude);
  return select(magnitude > infinity_bits(dtype), sign + (sign - 1), key);
}

// Keys, and the positions in the row that they came from.
struct Entries {
  Ptr keys;
  Ptr positions;

  void set(Expr slot, Expr key, Expr position) const {
    (keys + slot).store(key);
    (positions + slot).store(position);
  }
  void copy(Expr slot, const Entries& from, Expr source) const {
    set(slot, (from.keys + source).load(), (from.positions + source).load());
  }
};

// Stable, from the lowest digit up. `spare` has as much room as `entries`.
void radix_sort(const Entries& entries, const Entries& spare, Expr count, std::size_t key_bytes) {
  const Ptr slots = stack_array(DType::kInt64, kDigits);
  const Var in_spare(convert(0, DType::kBool));
  const auto either = [](Expr first, const Entries& a, const Entries& b) {
    return Entries{select(first, a.keys, b.keys), select(first, a.positions, b.positions)};
  };
  loop(0, 8 * key_bytes, kDigitBits, [&](Expr shift) {
    const Entries from = either(in_spare.get(), spare, entries);
    const Entries to = either(in_spare.get(), entries, spare);
    const auto slot_of = [&](Expr i) {
      const Expr key = (from.keys + i).load();
      return slots + convert((key >> convert(shift, key.dtype())) & (kDigits - 1), DType::kInt64);
    };
    loop(kDigits, [&](Expr digit) { (slots + digit).store(0); });
    loop(count, [&](Expr i) {
      const Ptr slot = slot_of(i);
      slot.store(slot.load() + 1);
    });
    // A digit that all keys share decides nothing.
    when(slot_of(0).load() != count, [&] {
      const Var total(0);
      loop(kDigits, [&](Expr digit) {
        const Expr before = total.get();
        total.set(before + (slots + digit).load());
        (slots + digit).store(before);
      });
      loop(count, [&](Expr i) {
        const Ptr slot = slot_of(i);
        const Expr next = slot.load();
        slot.store(next + 1);
        to.copy(next, from, i);
      });
      in_spare.set(~in_spare.get());
    });
  });
  when(in_spare.get(), [&] { loop(count, [&](Expr i) { entries.copy(i, spare, i); }); });
}

class Row {
 public:
  Row(Task& task, const StageContext& context, const graph::SortAnchor& anchor, Exprs position)
      : task_(task),
        stage_(context.stage()),
        anchor_(anchor),
        key_type_(key_type(anchor.keys.dtype())),
        lanes_(context.lanes(key_type_)),
        position_(std::move(position)),
        bar_(convert(0, key_type_)) {}

  void emit() {
    if (always_at_most(count(), kFewResults)) return by_insertion();
    when(task_(count()) <= kFewResults, [&] { by_insertion(); }, [&] { by_radix(); });
  }

 private:
  [[nodiscard]] const Dim& count() const { return stage_.shape.back(); }
  [[nodiscard]] Span at(Expr i, const Lanes& active) const {
    return {joined(position_, {i}), active};
  }

  // Calls `take` with the key and the position of each element in [begin, end) that is not barred.
  void sift(Expr begin, Expr end, const std::function<void(Expr, Expr)>& take) {
    const Ptr keys = stack_array(key_type_, lanes_);
    const auto passes = [&](Expr key) { return ~barred_.get() | (key < bar_.get()); };
    vector_loop(begin, end, lanes_, false, [&](Expr first, const Lanes& active) {
      const Expr ascending = ascending_key(evaluate(task_, anchor_.keys, at(first, active)));
      const Expr vector = splat(anchor_.op.descending ? ~ascending : ascending, lanes_);
      when(any(passes(vector)), [&] {
        keys.store(vector, {lanes_});
        loop(min(end - first, lanes_), [&](Expr each) {
          const Expr key = (keys + each).load();
          when(passes(key), [&] { take(key, first + each); });
        });
      });
    });
  }

  // `sorted` holds at least `count()` entries, of which the rest can no longer be wanted.
  void bar_the_rest(const Entries& sorted) {
    held_.set(task_(count()));
    barred_.set(convert(1, DType::kBool));
    bar_.set((sorted.keys + (held_.get() - 1)).load());
  }

  void by_insertion() {
    const Entries best{stack_array(key_type_, kFewResults + 1),
                       stack_array(DType::kInt64, kFewResults + 1)};
    sift(0, task_(anchor_.length), [&](Expr key, Expr position) {
      const Var slot(held_.get());
      while_loop(
          [&] { return (slot.get() > 0) & (key < (best.keys + max(slot.get() - 1, 0)).load()); },
          [&] {
            best.copy(slot.get(), best, slot.get() - 1);
            slot.set(slot.get() - 1);
          });
      best.set(slot.get(), key, position);
      held_.set(held_.get() + 1);
      when(held_.get() >= task_(count()), [&] { bar_the_rest(best); });
    });
    finish_row(best);
  }

  // Sorts whenever a batch more than the wanted number has piled up, so the cost stays linear.
  void by_radix() {
    const Dim batch = max(count(), kDigits);
    const Dim room = min(anchor_.length, count() + 2 * batch);
    const Entries best{task_.scratch(key_type_, room), task_.scratch(DType::kInt64, room)};
    const Entries spare{task_.scratch(key_type_, room), task_.scratch(DType::kInt64, room)};
    const Expr length = task_(anchor_.length);
    loop(0, length, task_(batch), [&](Expr begin) {
      const Expr end = min(begin + task_(batch), length);
      sift(begin, end, [&](Expr key, Expr position) {
        best.set(held_.get(), key, position);
        held_.set(held_.get() + 1);
      });
      when((end == length) | (held_.get() >= task_(count() + batch)), [&] {
        radix_sort(best, spare, held_.get(), size_of(anchor_.keys.dtype()));
        bar_the_rest(best);
      });
    });
    finish_row(best);
  }

  void finish_row(const Entries& sorted) {
    loop(task_(count()),
         [&](Expr i) { finish(task_, stage_, at(i, {}), (sorted.positions + i).load()); });
  }

  Task& task_;
  const graph::Stage& stage_;
  const graph::SortAnchor& anchor_;
  DType key_type_;
  int lanes_;
  Exprs position_;
  Var held_{0};
  Var barred_{convert(0, DType::kBool)};
  Var bar_;
};

}  // namespace

void emit_stage(StageContext& context, const graph::SortAnchor& anchor) {
  const Dims& shape = context.stage().shape;
  const Dims rows(shape.begin(), shape.end() - 1);
  context.parallel_for(product(rows) * min(shape.back(), 1), [&](Task& task, Expr begin, Expr end) {
    for_each_position(task, rows, begin, end,
                      [&](const Exprs& position) { Row(task, context, anchor, position).emit(); });
  });
}

}  // namespace ingot::codegen
