#include "graph/fold.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "graph/access.h"
#include "graph/scalar.h"
#include "graph/strided.h"

namespace ingot::graph {
namespace {

using Inputs = std::span<Value* const>;

std::optional<StridedWalk> walk(const Access& access, const Dims& shape) {
  const auto extents = constant_shape(shape);
  auto strides = constant_shape(access.strides);
  if (!extents || !strides || !access.offset.constant()) return {};
  return StridedWalk(*extents, std::move(*strides), access.offset.offset());
}

Access view_access(const View& view, const Value* input, const Dims& shape) {
  return Access::dense(input->shape).viewed(view, shape.size());
}

// Reads a constant in row-major order, also through a view: broadcasts are never written out.
struct Reader {
  const Tensor* tensor;
  StridedWalk offsets;

  Scalar next() { return load(*tensor, offsets.next()); }
};

std::optional<Reader> reader_of(const Value* value) {
  const Value* source = value;
  Access access = Access::dense(value->shape);
  if (const auto* view = produced_by<View>(value)) {
    source = value->producer->inputs.front();
    access = view_access(*view, source, value->shape);
  }
  const Tensor* tensor = known_tensor(source);
  auto offsets = walk(access, value->shape);
  if (tensor == nullptr || !offsets) return {};
  return Reader{tensor, std::move(*offsets)};
}

std::optional<std::vector<Reader>> readers_of(Inputs inputs) {
  std::vector<Reader> readers;
  for (const Value* input : inputs) {
    auto reader = reader_of(input);
    if (!reader) return {};
    readers.push_back(std::move(*reader));
  }
  return readers;
}

Tensor allocate(const Type& type) { return {type.dtype, constant_shape(type.shape).value()}; }

Op from_dims(Dims values, const Type& type) {
  const auto numbers = constant_shape(values);
  if (!numbers) return DimValues{std::move(values)};
  const Tensor tensor = allocate(type);
  for (std::size_t i = 0; i < numbers->size(); ++i) {
    store(tensor, i, Scalar::from_integer(type.dtype, (*numbers)[i]));
  }
  return Constant{tensor};
}

struct Element {
  std::size_t input;
  std::int64_t index;
};

// Folds an op that only moves elements. `next` names the source of each output element in turn.
template <typename Next>
std::optional<Op> move_elements(Inputs inputs, const Type& type, Next next) {
  const std::int64_t count = known_count(type).value();
  if (std::ranges::all_of(inputs, known_tensor)) {
    const Tensor result = allocate(type);
    const std::size_t size = size_of(type.dtype);
    for (std::int64_t i = 0; i < count; ++i) {
      const Element from = next();
      const std::byte* source = known_tensor(inputs[from.input])->data();
      std::memcpy(result.data() + i * size, source + from.index * size, size);
    }
    return Constant{result};
  }
  if (count > kSmallTensor) return {};
  std::vector<Dims> sources;
  for (const Value* input : inputs) {
    auto dims = known_dims(input);
    if (!dims) return {};
    sources.push_back(std::move(*dims));
  }
  Dims values;
  for (std::int64_t i = 0; i < count; ++i) {
    const Element from = next();
    values.push_back(sources[from.input][from.index]);
  }
  return from_dims(std::move(values), type);
}

// Whether `value` is a size, as against a hash of sizes, which is meant to wrap around.
bool looks_like_a_size(const Dim& value) {
  constexpr std::int64_t kLargest = 1 << 20;
  const auto is_small = [](std::int64_t number) { return number > -kLargest && number < kLargest; };
  return is_small(value.offset()) &&
         std::ranges::all_of(value.terms(), is_small, &Dim::Term::coefficient);
}

bool fits(const Dim& value, DType dtype) {
  // A size that a model narrows to int32 is taken to fit; see passes/narrowed_sizes.h.
  if (dtype == DType::kInt64 || (dtype == DType::kInt32 && looks_like_a_size(value))) return true;
  const Bounds bounds = value.bounds();
  return dtype != DType::kUInt64 && bounds.min >= identity_of(Fn::kMax, dtype).integer &&
         bounds.max <= identity_of(Fn::kMin, dtype).integer;
}

Dim indicator_less(const Dim& a, const Dim& b) { return min(1, max(0, b - a)); }

std::optional<Dim> evaluate_dims(Fn fn, DType operand, DType result, const Dims& operands) {
  const Dim& a = operands.front();
  const Dim& b = operands.back();
  const bool logical = operand == DType::kBool;
  // Integer division truncates, which is rounding down only where nothing is negative.
  const bool divisible = b.bounds().min > 0 && a.bounds().min >= 0;
  // clang-format off
  switch (fn) {
    case Fn::kCast: return result == DType::kBool ? 1 - indicator_equal(a, 0) : a;
    case Fn::kNeg: return -a;
    case Fn::kAbs: return max(a, -a);
    case Fn::kAdd: return a + b;
    case Fn::kSub: return a - b;
    case Fn::kMul: return a * b;
    case Fn::kDiv: return divisible ? floor_div(a, b) : exact_div(a, b);
    case Fn::kRem: return divisible ? std::optional(a - b * floor_div(a, b)) : std::nullopt;
    case Fn::kMin: return min(a, b);
    case Fn::kMax: return max(a, b);
    case Fn::kEqual: return indicator_equal(a, b);
    case Fn::kLess: return indicator_less(a, b);
    case Fn::kLessEqual: return 1 - indicator_less(b, a);
    case Fn::kSelect: return a * operands[1] + (1 - a) * operands[2];
    case Fn::kNot: return logical ? 1 - a : -1 - a;
    case Fn::kAnd: return logical ? std::optional(min(a, b)) : std::nullopt;
    case Fn::kOr: return logical ? std::optional(max(a, b)) : std::nullopt;
    default: return {};
  }
  // clang-format on
}

// Whether symbolic arithmetic on `dim` is far from overflowing, which a model's own may rely on.
bool is_modest(const Dim& dim) {
  return !dim.constant() || (dim.offset() >= -INGOT_MAX_EXTENT && dim.offset() <= INGOT_MAX_EXTENT);
}

std::optional<Op> fold_symbolic(Fn fn, Inputs inputs, const Type& type) {
  if (is_float(type.dtype)) return {};
  std::vector<Dims> operands;
  for (const Value* input : inputs) {
    auto dims = known_dims(input);
    if (!dims) return {};
    const bool selects = fn == Fn::kMin || fn == Fn::kMax || fn == Fn::kCast;
    if (!selects && !std::ranges::all_of(*dims, is_modest)) return {};
    operands.push_back(std::move(*dims));
  }
  Dims values;
  for (std::size_t i = 0; i < operands.front().size(); ++i) {
    Dims elements;
    for (const Dims& operand : operands) elements.push_back(operand[i]);
    const auto value = evaluate_dims(fn, inputs.front()->dtype, type.dtype, elements);
    if (!value || !fits(*value, type.dtype)) return {};
    values.push_back(*value);
  }
  return from_dims(std::move(values), type);
}

// Calls `visit` with a value of the C++ type of `dtype`, if quantised weights pass through that.
template <typename Visit>
bool with_native_type(DType dtype, const Visit& visit) {
  // clang-format off
  switch (dtype) {
    case DType::kUInt8: return visit(std::uint8_t{});
    case DType::kInt8: return visit(std::int8_t{});
    case DType::kInt16: return visit(std::int16_t{});
    case DType::kInt32: return visit(std::int32_t{});
    case DType::kFloat32: return visit(float{});
    default: return false;
  }
  // clang-format on
}

// Tensors need not be aligned.
template <typename T>
T next_element(const std::byte* data, StridedWalk& offsets) {
  T element;
  std::memcpy(&element, data + offsets.next() * sizeof(T), sizeof(T));
  return element;
}

// Does what `evaluate` would, several times as fast, for the steps that dequantise weights.
template <typename T>
bool fold_natively(Fn fn, Reader& first, Reader& last, const Tensor& result) {
  const std::byte* left = first.tensor->data();
  const std::byte* right = last.tensor->data();
  const auto fill = [&](const auto& function) {
    for (T& y : result.elements<T>()) {
      y = static_cast<T>(
          function(next_element<T>(left, first.offsets), next_element<T>(right, last.offsets)));
    }
    return true;
  };
  if constexpr (std::is_floating_point_v<T>) {
    if (fn == Fn::kSub) return fill(std::minus<T>());
    if (fn == Fn::kMul) return fill(std::multiplies<T>());
  } else {
    if (fn == Fn::kSub) return fill(std::minus<std::int64_t>());
    if (fn == Fn::kAnd) return fill(std::bit_and<T>());
    if (fn == Fn::kXor) return fill(std::bit_xor<T>());
    if (fn == Fn::kShiftRight && std::is_same_v<T, std::uint8_t>) {
      return fill([](unsigned x, unsigned count) { return x >> std::min(count, 8U); });
    }
    if (fn == Fn::kCast) {
      return with_native_type(result.dtype(), [&]<typename To>(To) {
        for (To& y : result.elements<To>()) {
          // NOLINTNEXTLINE(bugprone-signed-char-misuse)
          y = static_cast<To>(next_element<T>(left, first.offsets));
        }
        return true;
      });
    }
  }
  return false;
}

std::optional<Op> fold_op(const Elementwise& op, Inputs inputs, const Type& type) {
  auto readers = readers_of(inputs);
  if (!readers) return fold_symbolic(op.fn, inputs, type);
  const Tensor result = allocate(type);
  if (op.fn == Fn::kBitCast) {
    // Not through Scalar, which keeps no payload of a NaN.
    Reader& from = readers->front();
    const std::size_t size = size_of(type.dtype);
    for (std::size_t at = 0, end = result.byte_size(); at < end; at += size) {
      std::memcpy(result.data() + at, from.tensor->data() + from.offsets.next() * size, size);
    }
    return Constant{result};
  }
  const bool done = with_native_type(inputs.front()->dtype, [&]<typename T>(T) {
    return fold_natively<T>(op.fn, readers->front(), readers->back(), result);
  });
  if (done) return Constant{result};
  std::vector<Scalar> operands(inputs.size());
  for (std::size_t i = 0, count = result.element_count(); i < count; ++i) {
    std::ranges::transform(*readers, operands.begin(), &Reader::next);
    const auto value = evaluate(op.fn, type.dtype, operands);
    if (!value) return {};
    store(result, i, *value);
  }
  return Constant{result};
}

std::optional<Op> fold_op(const Iota& /*op*/, Inputs /*inputs*/, const Type& type) {
  if (known_count(type) > kSmallTensor) return {};
  const std::vector<int> numbers = natural_order(known_count(type).value());
  return from_dims({numbers.begin(), numbers.end()}, type);
}

std::optional<Op> fold_op(const DimValues& op, Inputs /*inputs*/, const Type& type) {
  return from_dims(op.values, type);
}

std::optional<Op> fold_op(const Reshape& /*op*/, Inputs inputs, const Type& type) {
  if (known_count(*inputs[0]) != known_count(type)) return {};
  if (const Tensor* tensor = known_tensor(inputs[0])) {
    return Constant{tensor->reshaped(constant_shape(type.shape).value())};
  }
  if (const auto* values = produced_by<DimValues>(inputs[0])) return *values;
  return {};
}

std::optional<Op> fold_op(const View& op, Inputs inputs, const Type& type) {
  if (!known_count(*inputs[0])) return {};
  auto offsets = walk(view_access(op, inputs[0], type.shape), type.shape);
  if (!offsets) return {};
  return move_elements(inputs, type, [&] { return Element{0, offsets->next()}; });
}

std::optional<Op> fold_op(const Concat& op, Inputs inputs, const Type& type) {
  std::vector<std::int64_t> lengths;
  for (const Value* input : inputs) {
    const auto length = product(std::span(input->shape).subspan(op.axis)).constant();
    if (!length) return {};
    lengths.push_back(*length);
  }
  std::int64_t row = 0;
  std::size_t input = 0;
  std::int64_t column = 0;
  return move_elements(inputs, type, [&] {
    while (column == lengths[input]) {
      column = 0;
      input = (input + 1) % inputs.size();
      if (input == 0) ++row;
    }
    return Element{input, row * lengths[input] + column++};
  });
}

std::optional<Op> fold_op(const Gather& op, Inputs inputs, const Type& type) {
  const auto extents = constant_shape(inputs[0]->shape);
  auto indices = readers_of(inputs.subspan(1));
  if (!extents || !indices) return {};
  const Dims strides = dense_strides(inputs[0]->shape);
  StridedWalk followed =
      walk(view_access(followed_axes(op.axes), inputs[0], type.shape), type.shape).value();
  bool in_range = true;
  std::vector<std::int64_t> offsets(known_count(type).value());
  for (std::int64_t& offset : offsets) {
    offset = followed.next();
    auto reader = indices->begin();
    for (std::size_t axis = 0; axis < op.axes.size() && in_range; ++axis) {
      if (op.axes[axis] != kIndexed) continue;
      const std::int64_t extent = (*extents)[axis];
      const std::int64_t index = reader++->next().integer;
      in_range = index >= -extent && index < extent;
      if (in_range) offset += (index < 0 ? index + extent : index) * strides[axis].offset();
    }
    if (!in_range) return {};  // The run reports it, if it gets there.
  }
  auto offset = offsets.begin();
  return move_elements(inputs.first(1), type, [&] { return Element{0, *offset++}; });
}

std::optional<Op> fold_op(const Reduce& op, Inputs inputs, const Type& type) {
  const auto count = known_count(*inputs[0]);
  if (!count) return {};
  Access into = Access::dense(type.shape);
  for (const int axis : op.axes) into.strides[axis] = 0;
  StridedWalk offsets = walk(into, inputs[0]->shape).value();
  const Scalar identity = identity_of(op.combine, type.dtype);

  if (const Tensor* tensor = known_tensor(inputs[0])) {
    // Floats are accumulated in float64, since a plain running sum loses digits.
    const DType wide = is_float(type.dtype) ? DType::kFloat64 : type.dtype;
    std::vector<Scalar> totals(known_count(type).value(), identity.cast(wide));
    for (std::int64_t i = 0; i < *count; ++i) {
      Scalar& total = totals[offsets.next()];
      total = evaluate(op.combine, wide, std::array{total, load(*tensor, i).cast(wide)}).value();
    }
    const Tensor result = allocate(type);
    for (std::size_t i = 0; i < totals.size(); ++i) store(result, i, totals[i].cast(type.dtype));
    return Constant{result};
  }
  const auto values = known_dims(inputs[0]);
  if (!values || !std::ranges::all_of(*values, is_modest)) return {};
  Dims totals(known_count(type).value(), identity.integer);
  for (const Dim& value : *values) {
    Dim& total = totals[offsets.next()];
    total = evaluate_dims(op.combine, type.dtype, type.dtype, {total, value}).value();
    if (!fits(total, type.dtype)) return {};
  }
  return from_dims(std::move(totals), type);
}

template <typename Other>
std::optional<Op> fold_op(const Other& /*op*/, Inputs /*inputs*/, const Type& /*type*/) {
  return {};
}

}  // namespace

const Tensor* known_tensor(const Value* value) {
  const auto* constant = produced_by<Constant>(value);
  return constant == nullptr ? nullptr : &constant->value;
}

std::optional<Dims> known_dims(const Value* value) {
  if (const auto* symbolic = produced_by<DimValues>(value)) return symbolic->values;
  const Tensor* tensor = known_tensor(value);
  if (tensor == nullptr || is_float(value->dtype) || tensor->element_count() > kSmallTensor) {
    return {};
  }
  Dims values;
  for (std::size_t i = 0; i < tensor->element_count(); ++i) {
    const std::int64_t element = load(*tensor, i).integer;
    if (value->dtype == DType::kUInt64 && element < 0) return {};
    values.emplace_back(element);
  }
  return values;
}

std::optional<Scalar> known_splat_scalar(const Value* value) {
  while (produced_by<View>(value) != nullptr || produced_by<Reshape>(value) != nullptr) {
    value = value->producer->inputs.front();
  }
  const Tensor* tensor = known_tensor(value);
  if (tensor == nullptr || tensor->byte_size() == 0) return {};
  const std::size_t size = size_of(tensor->dtype());
  if (std::memcmp(tensor->data(), tensor->data() + size, tensor->byte_size() - size) != 0)
    return {};
  const Scalar first = load(*tensor, 0);
  const std::uint64_t bits = first.bits();
  // A Scalar may have lost the payload of a NaN.
  return std::memcmp(&bits, tensor->data(), size) == 0 ? std::optional(first) : std::nullopt;
}

std::optional<double> known_splat(const Value* value) {
  const auto scalar = known_splat_scalar(value);
  return scalar ? std::optional(scalar->to_double()) : std::nullopt;
}

std::optional<std::int64_t> known_count(const Type& type) {
  return constant_shape(type.shape) ? product(type.shape).constant() : std::nullopt;
}

std::optional<Op> fold(const Op& op, Inputs inputs, const Type& type) {
  const auto count = known_count(type);
  if (!count) return {};
  if (*count == 0) return Constant{allocate(type)};
  return std::visit([&](const auto& each) { return fold_op(each, inputs, type); }, op);
}

}  // namespace ingot::graph
