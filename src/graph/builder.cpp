// Nodes, constants, sizes and arithmetic. Views and control flow have files of their own.
#include "graph/builder.h"

#include <algorithm>

#include "core/fail.h"
#include "graph/access.h"
#include "graph/limits.h"

namespace ingot::graph {
namespace {

void check_accepts(Fn fn, DType dtype) {
  if (!accepts(fn, dtype)) {
    fail(Code::kInvalidArgument, "{} is not defined for {}", name_of(fn), name_of(dtype));
  }
}

void check_same_dtype(const Value* a, const Value* b) {
  if (a->dtype != b->dtype) {
    fail(Code::kInvalidArgument, "operands must have one dtype, but are {} and {}",
         name_of(a->dtype), name_of(b->dtype));
  }
}

void check_window(const Value* x, const Window& window, const Dims& spatial) {
  if (window.empty() || x->shape.size() != window.size() + 2 || spatial.size() != window.size()) {
    fail(Code::kInvalidArgument, "a window of {} axes does not fit an input of shape {}",
         window.size(), to_string(x->shape));
  }
  constexpr std::int64_t kLimit = 1 << 20;  // Keeps positions far from overflowing.
  for (const WindowAxis& axis : window) {
    const auto [least, most] = std::minmax({axis.size, axis.stride, axis.dilation});
    if (least < 1 || most > kLimit) {
      fail(Code::kInvalidArgument,
           "a window's size, stride and dilation must be from 1 to {}, but are {}, {} and {}",
           kLimit, axis.size, axis.stride, axis.dilation);
    }
  }
}

std::optional<bool> decide(const Condition& condition) {
  const Bounds bounds = condition.value.bounds();
  if (bounds.max < 0 || (condition.exactly_zero && bounds.min > 0)) return false;
  if (condition.exactly_zero ? condition.value == 0 : always_at_most(0, condition.value)) {
    return true;
  }
  return {};
}

std::string fill_in(const std::string& message, const Dims& arguments) {
  std::string text;
  std::size_t next = 0;
  for (std::size_t i = 0; i < message.size(); ++i) {
    const bool escaped = message[i] == '%';
    if (escaped) ++i;
    if (escaped && message[i] == 'd') {
      text += arguments.at(next++).str();
    } else {
      text += message[i];
    }
  }
  return text;
}

}  // namespace

void check_axis(const Value* x, int axis) {
  if (axis < 0 || axis >= x->rank()) {
    fail(Code::kInvalidArgument, "a tensor of shape {} has no axis {}", to_string(x->shape), axis);
  }
}

Node& Builder::append(Op op, std::vector<Value*> inputs) {
  Node& node = *graph_->nodes.emplace_back(std::make_unique<Node>());
  node.op = std::move(op);
  node.inputs = std::move(inputs);
  node.sources = sources_;
  Budget::charge(node);
  return node;
}

Value* Builder::add(Op op, std::vector<Value*> inputs, Type type) {
  if (type.shape.size() > INGOT_MAX_RANK) {
    fail(Code::kUnsupported, "a tensor has {} axes, and the limit is {}", type.shape.size(),
         INGOT_MAX_RANK);
  }
  for (const Dim& extent : type.shape) {
    const Bounds bounds = extent.bounds();
    if (bounds.max < 0 || bounds.min > INGOT_MAX_EXTENT) {
      fail(Code::kInvalidArgument, "{} is not a possible shape: the limit for an axis is {}",
           to_string(type.shape), INGOT_MAX_EXTENT);
    }
  }
  check_size(type);
  Budget::charge(type.shape);
  const auto count = known_count(type);
  const bool costs_nothing = inputs.empty() || std::holds_alternative<Reshape>(op);
  if (count && (*count <= kSmallTensor || costs_nothing)) {
    if (auto folded = fold(op, inputs, type)) {
      return append(std::move(*folded), {}).add_output(std::move(type));
    }
  }
  return append(std::move(op), std::move(inputs)).add_output(std::move(type));
}

Value* Builder::constant(Tensor value) {
  Type type{value.dtype(), {value.shape().begin(), value.shape().end()}};
  return add(Constant{std::move(value)}, {}, std::move(type));
}

Value* Builder::scalar(DType dtype, double value) {
  const Tensor tensor(dtype, {});
  store(tensor, 0, Scalar::from_real(dtype, value));
  return constant(tensor);
}

Value* Builder::dims(Dims values) {
  const Type type{DType::kInt64, {std::ssize(values)}};
  return add(DimValues{std::move(values)}, {}, type);
}

Value* Builder::dim(const Dim& value) { return add(DimValues{{value}}, {}, {DType::kInt64, {}}); }

Value* Builder::iota(const Dim& count) { return add(Iota{}, {}, {DType::kInt64, {count}}); }

Value* Builder::cast(Value* x, DType dtype) {
  return x->dtype == dtype ? x : add(Elementwise{Fn::kCast}, {x}, {dtype, x->shape});
}

Value* Builder::bit_cast(Value* x, DType dtype) {
  if (x->dtype == dtype) return x;
  check_accepts(Fn::kBitCast, x->dtype);
  check_accepts(Fn::kBitCast, dtype);
  if (size_of(x->dtype) != size_of(dtype)) {
    fail(Code::kInvalidArgument, "the bits of {} cannot be taken as {}, whose width differs",
         name_of(x->dtype), name_of(dtype));
  }
  return add(Elementwise{Fn::kBitCast}, {x}, {dtype, x->shape});
}

Value* Builder::widen(Value* x) {
  return is_float(x->dtype) && size_of(x->dtype) == 2 ? cast(x, DType::kFloat32) : x;
}

Value* Builder::apply(Fn fn, std::vector<Value*> operands) {
  if (fn == Fn::kCast || fn == Fn::kBitCast || operands.size() != arity(fn)) {
    fail(Code::kInternal, "{} cannot be applied to {} operands", name_of(fn), operands.size());
  }
  if (fn == Fn::kSelect && operands[0]->dtype != DType::kBool) {
    fail(Code::kInvalidArgument, "a condition must be bool, but is {}",
         name_of(operands[0]->dtype));
  }
  const DType dtype = operands.back()->dtype;
  check_same_dtype(operands[fn == Fn::kSelect ? 1 : 0], operands.back());
  check_accepts(fn, dtype);
  Dims shape;
  for (const Value* operand : operands) shape = broadcast_shapes(shape, operand->shape);
  for (Value*& operand : operands) operand = stretch(operand, shape);
  return add(Elementwise{fn}, std::move(operands),
             {is_comparison(fn) ? DType::kBool : dtype, shape});
}

Value* Builder::apply(Fn fn, Value* x, double y) { return apply(fn, {x, scalar(x->dtype, y)}); }

Value* Builder::reduce(Fn combine, Value* x, std::vector<int> axes) {
  check_accepts(combine, x->dtype);
  for (const int axis : axes) check_axis(x, axis);
  std::ranges::sort(axes);
  axes.erase(std::ranges::unique(axes).begin(), axes.end());
  std::erase_if(axes, [&](int axis) { return x->shape[axis] == 1; });
  if (axes.empty()) return x;
  Value* wide = widen(x);
  Type type = wide->type();
  for (const int axis : axes) type.shape[axis] = 1;
  return cast(add(Reduce{combine, std::move(axes)}, {wide}, type), x->dtype);
}

Value* Builder::mean(Value* x, const std::vector<int>& axes) {
  Value* sum = reduce(Fn::kAdd, widen(x), axes);
  Dim count = 1;
  for (const int axis : std::set(axes.begin(), axes.end())) count = count * x->shape[axis];
  return cast(apply(Fn::kDiv, {sum, cast(dim(count), sum->dtype)}), x->dtype);
}

Value* Builder::scan(Fn combine, Value* x, int axis) {
  check_accepts(combine, x->dtype);
  check_axis(x, axis);
  Value* wide = widen(x);
  return cast(add(Scan{combine, axis}, {wide}, wide->type()), x->dtype);
}

Value* Builder::matmul(Value* a, Value* b) {
  check_same_dtype(a, b);
  check_accepts(Fn::kMul, a->dtype);
  if (a->rank() == 0 || b->rank() == 0) {
    fail(Code::kInvalidArgument, "a scalar cannot take part in a matrix product");
  }
  const DType dtype = a->dtype;
  const Dims left = a->shape;
  const Dims right = b->shape;
  const Dim& depth = left.back();
  const Dim& right_depth = right[right.size() == 1 ? 0 : right.size() - 2];
  require({equal(depth, right_depth)},
          "the left matrix has %d columns, but the right one has %d rows", {depth, right_depth});
  const Dim k = right_depth.constant() ? right_depth : depth;
  const Dim n = right.size() == 1 ? 1 : right.back();
  a = widen(a);
  b = widen(b);

  Dims shape;
  Value* result = nullptr;
  if (right.size() <= 2) {
    // One matrix serves every batch, so the batches are just more rows.
    shape.assign(left.begin(), left.end() - 1);
    const Dim m = product(shape);
    result = add(MatMul{}, {reshape(a, {m, k}), reshape(b, {k, n})}, {a->dtype, {m, n}});
  } else {
    if (left.size() == 1) a = reshape(a, {1, k});
    const Dim m = a->shape[a->rank() - 2];
    shape =
        broadcast_shapes({a->shape.begin(), a->shape.end() - 2}, {right.begin(), right.end() - 2});
    result = add(MatMul{}, {stretch(a, joined(shape, {m, k})), stretch(b, joined(shape, {k, n}))},
                 {a->dtype, joined(shape, {m, n})});
    if (left.size() > 1) shape.push_back(m);
  }
  if (right.size() > 1) shape.push_back(n);
  return cast(reshape(result, shape), dtype);
}

Value* Builder::conv(Value* x, Value* weights, Conv conv, const Dims& spatial) {
  check_same_dtype(x, weights);
  check_accepts(Fn::kMul, x->dtype);
  check_window(x, conv.window, spatial);
  if (!constant_shape(weights->shape)) {
    fail(Code::kUnsupported, "convolution weights of shape {} have a free dimension; fix it",
         to_string(weights->shape));
  }
  Dims sizes;
  for (const WindowAxis& axis : conv.window) sizes.emplace_back(axis.size);
  if (weights->rank() != x->rank() || !std::equal(sizes.begin(), sizes.end(), &weights->shape[2]) ||
      conv.groups < 1 || weights->shape[0].offset() % conv.groups != 0) {
    fail(Code::kInvalidArgument, "weights of shape {} do not fit a window of {} in {} groups",
         to_string(weights->shape), to_string(sizes), conv.groups);
  }
  Dims input = x->shape;
  input[1] = weights->shape[1] * conv.groups;
  require({equal(x->shape[1], input[1])}, "the weights are for %d channels, but the input has %d",
          {input[1], x->shape[1]});
  Value* wide = widen(stretch(x, input));
  const Type type{wide->dtype, joined({input[0], weights->shape[0]}, spatial)};
  return cast(add(std::move(conv), {wide, widen(weights)}, type), x->dtype);
}

Value* Builder::pool(Value* x, Pool pool, const Dims& spatial) {
  check_accepts(pool.combine, x->dtype);
  check_window(x, pool.window, spatial);
  Value* wide = widen(x);
  const Type type{wide->dtype, joined({x->shape[0], x->shape[1]}, spatial)};
  return cast(add(std::move(pool), {wide}, type), x->dtype);
}

Value* Builder::softmax(Value* x, Softmax softmax) {
  check_accepts(Fn::kExp, x->dtype);
  check_axis(x, softmax.axis);
  Value* wide = widen(x);
  return cast(add(softmax, {wide}, wide->type()), x->dtype);
}

Value* Builder::normalize(Value* x, Normalize normalize) {
  check_accepts(Fn::kSqrt, x->dtype);
  check_axis(x, 0);
  Value* wide = widen(x);
  return cast(add(normalize, {wide}, wide->type()), x->dtype);
}

Dims Builder::read_dims(Value* x) {
  if (is_float(x->dtype)) {
    fail(Code::kInvalidArgument, "sizes must be integers, but are {}", name_of(x->dtype));
  }
  if (auto known = known_dims(x)) return *known;
  const auto count = known_count(*x);
  if (!count || *count > kSmallTensor) {
    fail(Code::kUnsupported,
         "sizes come from a tensor of shape {}, whose length must be fixed and at most {}",
         to_string(x->shape), kSmallTensor);
  }
  Node& node = append(ReadDims{}, {cast(x, DType::kInt64)});
  for (std::int64_t i = 0; i < *count; ++i) {
    node.symbols.push_back(symbols_->fresh({-INGOT_MAX_EXTENT, INGOT_MAX_EXTENT}));
  }
  return node.symbols;
}

void Builder::require(std::vector<Condition> any_of, const std::string& message, Dims arguments) {
  if (std::ranges::any_of(any_of, [](const Condition& each) { return decide(each) == true; })) {
    return;
  }
  std::erase_if(any_of, [](const Condition& each) { return decide(each) == false; });
  if (any_of.empty()) throw Error(Code::kInvalidArgument, fill_in(message, arguments));
  append(Require{std::move(any_of), message, std::move(arguments)}, {});
}

Dim Builder::not_negative(const Dim& extent) {
  require({at_most(0, extent)}, "an axis would have the negative size %d", {extent});
  return max(extent, 0);
}

Dim Builder::checked_extent(const Dim& extent) {
  // A slice mentions its input's extent twice, so a chain of them doubles in length at each step.
  constexpr std::size_t kLongest = 100;
  Dim checked = not_negative(extent);
  if (checked.length() <= kLongest) return checked;
  require({at_most(checked, INGOT_MAX_EXTENT)}, "an axis of size %d is too large", {checked});
  Dim symbol = symbols_->fresh();
  append(ReadDims{}, {dim(checked)}).symbols = {symbol};
  return symbol;
}

}  // namespace ingot::graph
