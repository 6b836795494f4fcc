#include "onnx/node.h"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/reader.h"

namespace ingot::onnx {
namespace {

constexpr auto kAttributeKinds =
    std::to_array<std::string_view>({"an integer", "a float", "a string", "a tensor", "a graph",
                                     "a list of integers", "a list of floats", "a list of strings",
                                     "a tensor of a narrow type", "a reference", "unsupported"});
static_assert(kAttributeKinds.size() == std::variant_size_v<Attribute>);

template <typename T>
Tensor vector_of(DType dtype, const std::vector<T>& elements) {
  Tensor tensor(dtype, {std::ssize(elements)});
  std::ranges::copy(elements, tensor.elements<T>().begin());
  return tensor;
}

std::optional<Integers> known_integers(Expr x) {
  if (x.size() == 0) return Integers();
  if (const Tensor* tensor = graph::known_tensor(x.value())) {
    Integers elements(tensor->element_count());
    for (std::size_t i = 0; i < elements.size(); ++i) elements[i] = graph::load(*tensor, i).integer;
    return elements;
  }
  const auto dims = graph::known_dims(x.value());
  return dims ? graph::constant_shape(*dims) : std::nullopt;
}

}  // namespace

Node::Node(const NodeDef& definition, Context context)
    : definition_(&definition), context_(std::move(context)) {}

Datum Node::datum(int index) {
  if (index >= input_count()) return {};
  read_inputs_.insert(index);
  return context_.inputs[index];
}

Expr Node::moved_input(int index) {
  const Datum x = datum(index);
  if (x.value == nullptr) return input(index);
  moved_ = x.object;
  return wrap(x.value);
}

std::optional<Expr> Node::optional_input(int index) {
  const Datum x = datum(index);
  if (x.is_absent()) return {};
  if (x.object != nullptr) {
    fail(Code::kUnsupported, "input {} '{}' is {}, which Ingot does not support here", index,
         definition_->inputs[index], x.object->describe());
  }
  return wrap(x.value);
}

Expr Node::input(int index) {
  const std::optional<Expr> x = optional_input(index);
  if (!x) fail(Code::kInvalidArgument, "input {} is missing", index);
  return *x;
}

Expr Node::ranked_input(int index, int min_rank, int max_rank) {
  const Expr x = input(index);
  if (x.rank() < min_rank || x.rank() > max_rank) {
    fail(Code::kInvalidArgument, "input {} '{}' has the shape {}, but its rank must be at {} {}",
         index, definition_->inputs[index], graph::to_string(x.shape()),
         x.rank() < min_rank ? "least" : "most", std::clamp(x.rank(), min_rank, max_rank));
  }
  return x;
}

Expr Node::float_input(int index, int min_rank) {
  const Expr x = ranked_input(index, min_rank);
  if (!is_float(x.dtype())) {
    fail(Code::kInvalidArgument, "input {} '{}' must hold floats, but is {}", index,
         definition_->inputs[index], name_of(x.dtype()));
  }
  return x;
}

std::vector<Expr> Node::inputs(int first) {
  std::vector<Expr> result;
  for (int i = first; i < std::ssize(context_.inputs); ++i) result.push_back(input(i));
  return result;
}

Dims Node::dims_input(int index) {
  const Expr x = ranked_input(index, 0, 1);
  if (!is_integer(x.dtype())) {
    fail(Code::kInvalidArgument, "input {} '{}' must hold integers, but is {}", index,
         definition_->inputs[index], name_of(x.dtype()));
  }
  if (const auto elements = known_integers(x)) return {elements->begin(), elements->end()};
  fixed_extent(x.size(), fmt::format("the length of '{}'", definition_->inputs[index]));
  return builder().read_dims(x.value());
}

Dims Node::extents_input(int index) {
  Dims extents = dims_input(index);
  for (Dim& extent : extents) extent = builder().checked_extent(extent);
  return extents;
}

Integers Node::constant_input(int index) {
  const Expr x = ranked_input(index, 0, 1);
  const std::string& name = definition_->inputs[index];
  if (is_float(x.dtype())) {
    fail(Code::kInvalidArgument, "input {} '{}' must hold integers, but is {}", index, name,
         name_of(x.dtype()));
  }
  const std::optional<Integers> elements = known_integers(x);
  if (!elements) {
    fail(Code::kUnsupported,
         "the value of '{}' must be known when the model is compiled. If it comes from an input "
         "of the model, give that input as a constant",
         name);
  }
  return *elements;
}

std::optional<Integers> Node::list(std::string_view name, int index, std::int64_t since) {
  if (opset() >= since) {
    return optional_input(index) ? std::optional(constant_input(index)) : std::nullopt;
  }
  const auto* elements = find<Integers>(name);
  return elements != nullptr ? std::optional(*elements) : std::nullopt;
}

bool Node::needs_output(int index) const {
  return index < output_count() && context_.needed_outputs[index];
}

const Attribute* Node::find_attribute(std::string_view name, std::size_t alternative) {
  const auto entry = context_.attributes.find(name);
  if (entry == context_.attributes.end()) return nullptr;
  read_attributes_.emplace(name);
  const Attribute& attribute = entry->second;
  if (const auto* unsupported = std::get_if<Unsupported>(&attribute)) {
    fail(Code::kUnsupported, "attribute '{}' is {}, which Ingot does not support", name,
         unsupported->what);
  }
  if (attribute.index() != alternative) {
    fail(Code::kInvalidArgument, "attribute '{}' must be {}, but is {}", name,
         kAttributeKinds.at(alternative), kAttributeKinds.at(attribute.index()));
  }
  return &attribute;
}

void Node::fail_missing(std::string_view name) {
  fail(Code::kInvalidArgument, "attribute '{}' is missing", name);
}

std::int64_t Node::integer(std::string_view name, std::int64_t fallback) {
  const auto* value = find<std::int64_t>(name);
  return value != nullptr ? *value : fallback;
}

bool Node::flag(std::string_view name, bool fallback) {
  const std::int64_t value = integer(name, fallback ? 1 : 0);
  if (value != 0 && value != 1) {
    fail(Code::kInvalidArgument, "attribute '{}' must be 0 or 1, but is {}", name, value);
  }
  return value == 1;
}

double Node::real(std::string_view name, float fallback) {
  const auto* value = find<float>(name);
  return value != nullptr ? *value : fallback;
}

std::string_view Node::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) {
  const auto* value = find<std::string>(name);
  if (value == nullptr) return *choices.begin();
  const auto* chosen = std::ranges::find(choices, *value);
  if (chosen == choices.end()) {
    fail(Code::kInvalidArgument, "attribute '{}' is {:?}, but must be one of: {}", name, *value,
         fmt::join(choices, ", "));
  }
  return *chosen;
}

std::optional<DType> Node::dtype(std::string_view name) {
  const std::int64_t number = integer(name, 0);
  if (number == 0) return {};
  if (std::in_range<int>(number)) {
    if (const auto known = dtype_from_number(static_cast<int>(number))) return known;
  }
  fail(Code::kUnsupported, "attribute '{}' asks for the type {}, which Ingot does not support",
       name, element_type_name(number));
}

int Node::axis(int rank, std::int64_t fallback) {
  return checked_axis(integer("axis", fallback), rank);
}

Expr Node::scalar(DType dtype, double value) const { return wrap(builder().scalar(dtype, value)); }

Expr Node::vector(const Integers& elements) const {
  return wrap(builder().constant(vector_of(DType::kInt64, elements)));
}

Expr Node::vector(const Floats& elements) const {
  return wrap(builder().constant(vector_of(DType::kFloat32, elements)));
}

Dim Node::read_extent(Expr x) const {
  const Expr integer = x.scalar().cast(DType::kInt64);
  return builder().checked_extent(builder().read_dims(integer.value()).front());
}

void Node::check_all_read() const {
  for (const auto& entry : context_.attributes) {
    if (read_attributes_.contains(entry.first)) continue;
    fail(Code::kInvalidArgument, "unexpected attribute '{}' in opset {}", entry.first, opset());
  }
  for (int i = 0; i < std::ssize(context_.inputs); ++i) {
    if (context_.inputs[i].is_absent() || read_inputs_.contains(i)) continue;
    fail(Code::kInvalidArgument, "unexpected input {} '{}' in opset {}", i, definition_->inputs[i],
         opset());
  }
}

int checked_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) {
    fail(Code::kInvalidArgument, "axis {} is out of range for rank {}", axis, rank);
  }
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Axes checked_axes(const Integers& axes, int rank) {
  Axes result;
  for (const std::int64_t given : axes) {
    const int axis = checked_axis(given, rank);
    if (std::ranges::find(result, axis) != result.end()) {
      fail(Code::kInvalidArgument, "the axes [{}] name axis {} twice", fmt::join(axes, ", "), axis);
    }
    result.push_back(axis);
  }
  return result;
}

void check_length(std::string_view name, std::size_t length, std::size_t expected) {
  if (length == expected) return;
  fail(Code::kInvalidArgument, "'{}' has {} elements, but must have {}", name, length, expected);
}

std::int64_t fixed_extent(const Dim& extent, std::string_view what) {
  if (const auto value = extent.constant()) return *value;
  fail(Code::kUnsupported,
       "{} is {}, but must be known when the model is compiled. Fix the free dimensions that it "
       "depends on",
       what, extent.str());
}

}  // namespace ingot::onnx
