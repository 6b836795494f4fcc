#include "onnx/inputs.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/fail.h"
#include "core/switches.h"
#include "graph/limits.h"
#include "graph/scalar.h"

namespace ingot::onnx {
namespace {

using Names = std::set<std::string>;
using Sizes = std::map<std::string, std::int64_t>;

struct Input {
  const std::string* name;
  DType dtype;
  std::vector<Extent> shape;
  const Tensor* constant;
};

template <typename T>
const T* find_in(const std::map<std::string, T>& map, const std::string& key) {
  const auto entry = map.find(key);
  return entry == map.end() ? nullptr : &entry->second;
}

template <typename T>
void check_names(const std::map<std::string, T>& given, std::string_view option,
                 std::string_view kind, const Names& valid) {
  for (const auto& entry : given) {
    if (valid.contains(entry.first)) continue;
    fail(Code::kInvalidArgument, "{}: the model has no {} '{}'. It has {}", option, kind,
         entry.first, valid.empty() ? "none" : fmt::format("'{}'", fmt::join(valid, "', '")));
  }
}

/// Exporters write these for any unknown size, without meaning that two such sizes are equal.
bool is_placeholder(const std::string& name) {
  return name == "?" || name == "-1" || name == "None";
}

std::vector<Extent> declared_shape(const InputDef& input, const Shape* given) {
  if (!input.shape && given == nullptr) {
    fail(Code::kInvalidArgument,
         "input '{}' declares no shape, not even a rank. Give it one with `shapes` or --shape, "
         "with -1 for a free axis",
         input.name);
  }
  std::vector<Extent> shape = input.shape ? *input.shape : std::vector<Extent>(given->size());
  if (shape.size() > INGOT_MAX_RANK) {
    fail(Code::kUnsupported, "input '{}' has rank {}, and the most that Ingot takes is {}",
         input.name, shape.size(), INGOT_MAX_RANK);
  }
  for (Extent& extent : shape) {
    if (is_placeholder(extent.name)) extent.name.clear();
  }
  return shape;
}

/// Fixes the input's axes as `given` says, and with them the dimensions that they are named for.
void apply_shape(Input& input, const Shape& given, Sizes& sizes) {
  const auto fits = [](std::int64_t size, const Extent& extent) {
    return size == Extent::kFree ||
           (size >= 0 && (extent.size == Extent::kFree || extent.size == size));
  };
  if (!std::ranges::equal(given, input.shape, fits)) {
    fail(Code::kInvalidArgument, "input '{}' has the shape {}, but was given [{}]", *input.name,
         to_string(input.shape), fmt::join(given, ", "));
  }
  for (std::size_t axis = 0; axis < given.size(); ++axis) {
    if (given[axis] == Extent::kFree) continue;
    Extent& extent = input.shape[axis];
    extent.size = given[axis];
    if (extent.name.empty()) continue;
    const std::int64_t earlier = sizes.emplace(extent.name, extent.size).first->second;
    if (earlier != extent.size) {
      fail(Code::kInvalidArgument, "dimension '{}' is given as {}, but as {} for input '{}'",
           extent.name, earlier, extent.size, *input.name);
    }
  }
}

/// A float may round, since 0.1 has no other way to become a float32, but not overflow.
bool survives(const graph::Scalar& from, const graph::Scalar& to) {
  if (is_float(from.dtype) && is_float(to.dtype)) {
    return std::isinf(from.real) == std::isinf(to.real);
  }
  // The round trip catches integers that a double cannot tell apart.
  return from.to_double() == to.to_double() &&
         (is_float(from.dtype) || to.cast(from.dtype).integer == from.integer);
}

Tensor convert(const Tensor& given, DType dtype, const std::string& name) {
  if (given.dtype() == dtype && dtype != DType::kBool) return given;
  Tensor converted(dtype, given.shape());
  for (std::size_t i = 0; i < given.element_count(); ++i) {
    const graph::Scalar from = graph::load(given, i);
    const graph::Scalar to = from.cast(dtype);
    if (!survives(from, to)) {
      fail(Code::kInvalidArgument,
           "input '{}' is {}, which cannot hold the {} value {} of its constant", name,
           name_of(dtype), name_of(from.dtype), from.to_double());
    }
    graph::store(converted, i, to);
  }
  return converted;
}

Dim dim_of(const Extent& extent, const Sizes& sizes, const std::string& input,
           graph::Symbols& symbols) {
  const std::int64_t* fixed = find_in(sizes, extent.name);
  const std::int64_t size = fixed != nullptr ? *fixed : extent.size;
  if (size > INGOT_MAX_EXTENT) {
    fail(Code::kInvalidArgument, "input '{}' has an axis of size {}, and the limit is {}", input,
         size, INGOT_MAX_EXTENT);
  }
  if (size != Extent::kFree) return size;
  return extent.name.empty() ? symbols.fresh() : symbols.named(extent.name);
}

/// The inputs that no initializer stands in for, with the options' shapes applied.
std::vector<Input> collect_inputs(const GraphDef& graph, const CompileOptions& options,
                                  bool shared_dims, Sizes& sizes) {
  Names initializers;
  for (const Initializer& initializer : graph.initializers) {
    // An input that is given a shape stays one.
    if (!options.shapes.contains(initializer.name)) initializers.insert(initializer.name);
  }

  std::vector<Input> inputs;
  for (const InputDef& definition : graph.inputs) {
    const Tensor* constant = find_in(options.constants, definition.name);
    if (constant == nullptr && initializers.contains(definition.name)) continue;
    if (definition.name.empty()) fail(Code::kInvalidArgument, "an input of the model has no name");
    if (const auto* unsupported = std::get_if<Unsupported>(&definition.dtype)) {
      fail(Code::kUnsupported, "input '{}' is {}, which Ingot does not support", definition.name,
           unsupported->what);
    }
    const Shape* shape = find_in(options.shapes, definition.name);
    Input input{&definition.name, std::get<DType>(definition.dtype),
                declared_shape(definition, constant != nullptr ? &constant->shape() : shape),
                constant};
    for (Extent& extent : input.shape) {
      if (!shared_dims && !options.dims.contains(extent.name)) extent.name.clear();
    }
    if (shape != nullptr) apply_shape(input, *shape, sizes);
    if (constant != nullptr) apply_shape(input, constant->shape(), sizes);
    inputs.push_back(std::move(input));
  }
  return inputs;
}

/// Gives the free leading axes one name, and with them the axes that have any of their names.
void join_leading_axes(std::vector<Input>& inputs, const Sizes& sizes) {
  std::vector<Extent*> leading;
  Names joined;
  Names taken;
  for (Input& input : inputs) {
    for (const Extent& extent : input.shape) taken.insert(extent.name);
    if (input.shape.empty()) continue;
    Extent& first = input.shape.front();
    if (first.size != Extent::kFree || sizes.contains(first.name)) continue;
    leading.push_back(&first);
    if (!first.name.empty()) joined.insert(first.name);
  }
  std::string name = joined.empty() ? "batch" : *joined.begin();
  while (joined.empty() && taken.contains(name)) name += '_';
  for (Input& input : inputs) {
    for (Extent& extent : input.shape) {
      if (joined.contains(extent.name)) extent.name = name;
    }
  }
  for (Extent* extent : leading) extent->name = name;
}

}  // namespace

Bindings bind_inputs(const GraphDef& graph, const CompileOptions& options, graph::Module& module,
                     graph::Builder& builder) {
  Names listed;
  for (const InputDef& input : graph.inputs) listed.insert(input.name);
  check_names(options.constants, "constants", "input", listed);
  for (const Initializer& initializer : graph.initializers) {
    if (!options.shapes.contains(initializer.name)) listed.erase(initializer.name);
  }
  check_names(options.shapes, "shapes", "input", listed);
  for (const auto& [name, size] : options.dims) {
    if (size < 0) fail(Code::kInvalidArgument, "dims: '{}' cannot be {}", name, size);
  }

  Sizes sizes = options.dims;
  const Switches switches = parse_switches(options.options);
  std::vector<Input> inputs = collect_inputs(graph, options, switches.shared_dims, sizes);
  if (switches.one_batch_axis) join_leading_axes(inputs, sizes);
  Names dimensions;
  for (const Input& input : inputs) {
    for (const Extent& extent : input.shape) {
      if (!extent.name.empty()) dimensions.insert(extent.name);
    }
  }
  check_names(options.dims, "dims", "free dimension", dimensions);
  for (const std::string& name : dimensions) {
    if (!sizes.contains(name)) module.symbols.named(name);
  }

  Bindings bindings;
  for (const auto& [name, dtype, shape, constant] : inputs) {
    if (constant != nullptr) {
      bindings[*name] = builder.constant(convert(*constant, dtype, *name));
      continue;
    }
    graph::Type type{dtype};
    for (const Extent& extent : shape) {
      type.shape.push_back(dim_of(extent, sizes, *name, module.symbols));
    }
    try {
      graph::check_size(type);
    } catch (const Error& error) {
      fail(error.code(), "input '{}': {}", *name, error.what());
    }
    bindings[*name] = module.main.add_parameter(std::move(type));
    module.input_names.push_back(*name);
  }
  return bindings;
}

}  // namespace ingot::onnx
