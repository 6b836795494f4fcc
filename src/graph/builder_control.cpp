// The part of Builder that makes If and Loop nodes.
#include <algorithm>

#include "core/fail.h"
#include "graph/builder.h"

namespace ingot::graph {
namespace {

std::set<std::string> symbols_defined_in(const Graph& region) {
  std::set<std::string> names;
  for_each_node(region, [&](const Node& node) {
    for (const Dim& symbol : node.symbols) symbol.collect_symbols(names);
  });
  return names;
}

bool mentions_any(const Dim& dim, const std::set<std::string>& names) {
  std::set<std::string> mentioned;
  dim.collect_symbols(mentioned);
  return std::ranges::any_of(mentioned, [&](const auto& name) { return names.contains(name); });
}

void check_alike(const Type& a, const Type& b, std::string_view what) {
  if (a.dtype == b.dtype && a.shape.size() == b.shape.size()) return;
  fail(a.dtype == b.dtype ? Code::kUnsupported : Code::kInvalidArgument,
       "{} must agree in dtype and rank, but are {}{} and {}{}", what, name_of(a.dtype),
       to_string(a.shape), name_of(b.dtype), to_string(b.shape));
}

// Gives a new symbol, added to `varying`, to each extent of `carried` that `next` changes.
bool generalize(Type& carried, const Type& next, Symbols& symbols, Dims& varying) {
  check_alike(carried, next, "a loop's value before and after an iteration");
  bool changed = false;
  for (std::size_t axis = 0; axis < next.shape.size(); ++axis) {
    Dim& extent = carried.shape[axis];
    if (extent == next.shape[axis] || std::ranges::count(varying, extent) > 0) continue;
    extent = varying.emplace_back(symbols.fresh());
    changed = true;
  }
  return changed;
}

// The number of iterations, if only a limit that is known can end the loop.
std::optional<Dim> known_iterations(const Node& loop, const Graph& body) {
  const std::optional<Dims> limit = known_dims(loop.inputs[0]);
  if (!limit || limit->front().bounds().min > INGOT_MAX_EXTENT ||
      known_splat(loop.inputs[1]) != 1 || known_splat(body.results[0]) != 1) {
    return {};
  }
  return max(limit->front(), 0);
}

}  // namespace

Builder Builder::builder_for(Graph& region) const {
  Builder inner(*symbols_, region);
  inner.sources_ = sources_;
  return inner;
}

Value* Builder::as_scalar(Value* x, DType dtype) {
  if (x->dtype != dtype) {
    fail(Code::kInvalidArgument, "expected one {}, but got {}{}", name_of(dtype), name_of(x->dtype),
         to_string(x->shape));
  }
  return reshape(x, {});
}

std::vector<Value*> Builder::branch(Value* condition, const Branch& if_true,
                                    const Branch& if_false) {
  condition = as_scalar(condition, DType::kBool);
  if (const auto known = known_splat(condition)) {
    Builder inner = builder_for(*graph_);
    return *known != 0 ? if_true(inner) : if_false(inner);
  }
  std::vector<Graph> regions(2);
  for (const int side : {0, 1}) {
    Builder inner = builder_for(regions[side]);
    regions[side].results = side == 0 ? if_true(inner) : if_false(inner);
  }
  if (regions[0].results.size() != regions[1].results.size()) {
    fail(Code::kInvalidArgument, "one branch gives {} values and the other {}",
         regions[0].results.size(), regions[1].results.size());
  }

  Node& node = append(If{}, {condition});
  std::vector<Value*> outputs;
  for (std::size_t i = 0; i < regions[0].results.size(); ++i) {
    Type type = regions[0].results[i]->type();
    const Type& other = regions[1].results[i]->type();
    check_alike(type, other, "the branches' results");
    for (std::size_t axis = 0; axis < type.shape.size(); ++axis) {
      if (type.shape[axis] == other.shape[axis]) continue;
      type.shape[axis] = node.symbols.emplace_back(symbols_->fresh());
    }
    outputs.push_back(node.add_output(std::move(type)));
  }
  node.regions = std::move(regions);
  return outputs;
}

std::vector<Value*> Builder::loop(Value* limit, Value* condition,
                                  const std::vector<Value*>& carried, const Body& body) {
  std::vector<Value*> inputs = {as_scalar(limit, DType::kInt64),
                                as_scalar(condition, DType::kBool)};
  inputs.insert(inputs.end(), carried.begin(), carried.end());
  std::vector<Type> types;
  types.reserve(carried.size());
  for (const Value* value : carried) types.push_back(value->type());

  Dims varying;
  Graph region;
  for (bool changed = true; changed;) {
    region = {};
    std::vector<Value*> parameters = {region.add_parameter({DType::kInt64, {}})};
    for (const Type& type : types) parameters.push_back(region.add_parameter(type));
    Builder inner = builder_for(region);
    region.results = body(inner, parameters);
    if (region.results.size() <= carried.size()) {
      fail(Code::kInvalidArgument, "the body gives {} values, too few for a condition and {} more",
           region.results.size(), carried.size());
    }
    inner.sources_ = sources_;
    region.results[0] = inner.as_scalar(region.results[0], DType::kBool);
    changed = false;
    for (std::size_t i = 0; i < types.size(); ++i) {
      changed |= generalize(types[i], *region.results[i + 1], *symbols_, varying);
    }
  }

  std::set<std::string> local = symbols_defined_in(region);
  for (const Dim& symbol : varying) symbol.collect_symbols(local);
  Node& node = append(Loop{}, std::move(inputs));
  node.symbols = std::move(varying);
  const std::optional<Dim> known = known_iterations(node, region);
  const Dim iterations = known ? *known : node.symbols.emplace_back(symbols_->fresh());
  for (std::size_t i = carried.size() + 1; i < region.results.size(); ++i) {
    Type& type = types.emplace_back(region.results[i]->type());
    for (Dim& extent : type.shape) {
      if (mentions_any(extent, local)) extent = node.symbols.emplace_back(symbols_->fresh());
    }
    type.shape.insert(type.shape.begin(), iterations);
  }
  node.regions.push_back(std::move(region));
  std::vector<Value*> outputs;
  outputs.reserve(types.size());
  for (Type& type : types) outputs.push_back(node.add_output(std::move(type)));
  return outputs;
}

}  // namespace ingot::graph
