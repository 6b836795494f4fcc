// Follows the batch through the graph. Every tensor whose shape mentions the batch size has one
// axis that runs over [outer, batch, inner], and each node must keep that middle index apart.
#include "passes/row_independence.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <unordered_map>
#include <unordered_set>

#include "core/overloaded.h"
#include "graph/access.h"

namespace ingot::passes {
namespace {

using namespace graph;

struct Rows {
  int axis;
  /// Absent where the whole axis is a broadcast, which fits any way of dividing it.
  std::optional<Dim> inner;
};

struct Obstacle {
  std::string reason;
};

constexpr std::string_view kMixes = "mixes the rows of the leading axis";
constexpr std::string_view kCounts = "depends on the number of rows or on their positions";

/// The sum of booleans that `value` is a reshaping of, if any.
const Node* count_behind(const Value* value) {
  const Node* node = value->producer;
  while (node != nullptr && node->as<Reshape>() != nullptr) node = node->inputs[0]->producer;
  const auto* reduce = node != nullptr ? node->as<Reduce>() : nullptr;
  if (reduce == nullptr || reduce->combine != Fn::kAdd) return nullptr;
  const Node* source = node->inputs[0]->producer;
  const auto* map = source != nullptr ? source->as<Elementwise>() : nullptr;
  const bool of_booleans =
      map != nullptr && map->fn == Fn::kCast && source->inputs[0]->dtype == DType::kBool;
  return of_booleans ? node : nullptr;
}

/// The counts that `graph` requires to be 0. Such a count may run over the rows: it is the same
/// for each row alone, or else one of them fails, as it would on a bad index.
std::unordered_set<const Node*> counts_of_violations(const Graph& graph) {
  std::vector<std::pair<Dim, const Node*>> counts;
  std::unordered_set<const Node*> required;
  for (const auto& node : graph.nodes) {
    if (node->as<ReadDims>() != nullptr && node->symbols.size() == 1) {
      if (const Node* count = count_behind(node->inputs[0])) {
        counts.emplace_back(node->symbols[0], count);
      }
    }
    const auto* require = node->as<Require>();
    if (require == nullptr || require->any_of.size() != 1) continue;
    const auto& [value, exactly_zero] = require->any_of[0];
    for (const auto& [symbol, count] : counts) {
      if (exactly_zero && symbol == value) required.insert(count);
    }
  }
  return required;
}

class RowTracker {
 public:
  explicit RowTracker(const Dim& batch) : batch_(batch), name_(batch.symbol_name().value()) {}

  void check(const Module& module) {
    for (std::size_t index = 0; index < module.input_names.size(); ++index) {
      const Value* input = module.main.parameters[index].get();
      source_ = fmt::format("input '{}'", module.input_names[index]);
      expect(input->rank() > 0 && input->shape[0] == batch_,
             fmt::format("does not share its leading axis with input '{}'", module.input_names[0]));
      define(input, Rows{0, 1});
    }
    visit(module.main);
    for (std::size_t index = 0; index < module.output_names.size(); ++index) {
      const Value* output = module.main.results[index];
      source_ = fmt::format("output '{}'", module.output_names[index]);
      expect(output->rank() > 0 && output->shape[0] == batch_,
             "does not have the inputs' leading axis");
    }
  }

 private:
  using Tracked = std::optional<Rows>;

  void expect(bool holds, std::string_view otherwise) const {
    if (!holds) throw Obstacle{fmt::format("{} {}", source_, otherwise)};
  }

  [[nodiscard]] bool counts(const Dim& dim) const { return dim.mentions(name_); }

  // Whether `dim` is the batch size times something else.
  [[nodiscard]] bool is_multiple(const Dim& dim) const {
    const auto factor = exact_div(dim, batch_);
    return factor && !counts(*factor);
  }

  // Whether a condition holds for one row as it does for many. So does one that an extent is not 0,
  // and one that it fits 32 bits, which no batch outgrows.
  [[nodiscard]] bool suits_any_batch(const Condition& condition) const {
    const auto& [value, exactly_zero] = condition;
    if (!counts(value) || is_multiple(value)) return true;
    const std::int64_t slack = value.offset();
    return !exactly_zero && (slack == -1 || slack == std::numeric_limits<std::int32_t>::max()) &&
           is_multiple(value - slack);
  }

  [[nodiscard]] std::optional<int> batch_axis(const Value* value) const {
    std::optional<int> found;
    for (int axis = 0; axis < value->rank(); ++axis) {
      if (!counts(value->shape[axis])) continue;
      expect(!found && is_multiple(value->shape[axis]), kMixes);
      found = axis;
    }
    return found;
  }

  void define(const Value* value, const Tracked& rows) {
    expect(batch_axis(value) == (rows ? std::optional(rows->axis) : std::nullopt), kMixes);
    if (rows) rows_.emplace(value, *rows);
  }

  [[nodiscard]] Tracked rows_of(const Value* value) const {
    const auto found = rows_.find(value);
    return found == rows_.end() ? Tracked() : found->second;
  }

  [[nodiscard]] Tracked unify(const Tracked& a, const Tracked& b) const {
    if (!a || !b) return a ? a : b;
    expect(a->axis == b->axis && (!a->inner || !b->inner || *a->inner == *b->inner), kMixes);
    return a->inner ? a : b;
  }

  [[nodiscard]] Tracked unify(std::span<Value* const> values) const {
    Tracked rows;
    for (const Value* value : values) rows = unify(rows, rows_of(value));
    return rows;
  }

  [[nodiscard]] Tracked apart_from(const Tracked& rows, int axis) const {
    expect(!rows || rows->axis != axis, kMixes);
    return rows;
  }

  [[nodiscard]] Tracked through_reshape(const Value* from, const Value* to) const {
    Tracked rows = rows_of(from);
    const auto axis = batch_axis(to);
    if (!rows || !axis) return rows;
    const Dim inner = rows->inner.value_or(exact_div(from->shape[rows->axis], batch_).value());
    const auto moved =
        exact_div(inner * dense_strides(from->shape)[rows->axis], dense_strides(to->shape)[*axis]);
    expect(moved && exact_div(to->shape[*axis], batch_ * *moved), kMixes);
    return Rows{*axis, moved};
  }

  [[nodiscard]] Tracked through_view(const View& view, const Value* from, const Value* to) const {
    const Tracked rows = rows_of(from);
    const auto axis = batch_axis(to);
    for (int each = 0; each < from->rank(); ++each) {
      const View::Axis& map = view.axes[each];
      expect(!counts(map.start) && !counts(map.step), kCounts);
      if (rows && rows->axis == each) {
        expect(axis && map == View::Axis{*axis} && from->shape[each] == to->shape[*axis], kMixes);
      } else {
        expect(map.follows != axis, kCounts);
      }
    }
    return axis ? Tracked(Rows{*axis, rows ? rows->inner : std::nullopt}) : std::nullopt;
  }

  [[nodiscard]] Tracked through_window(const Window& window, const Node& node) const {
    const Tracked rows = unify(node.inputs);
    expect(!rows || (rows->axis == 0 && (node.inputs.size() == 1 || !rows_of(node.inputs[1]))),
           kMixes);
    for (const WindowAxis& axis : window) expect(!counts(axis.pad_before), kCounts);
    return rows;
  }

  [[nodiscard]] Tracked through(const Node& node) const {
    const std::span<Value* const> in = node.inputs;
    const Value* out = node.output();
    return std::visit(
        Overloaded{
            [&](const DimValues& op) {
              for (const Dim& value : op.values) expect(!counts(value), kCounts);
              return Tracked();
            },
            [&](const Iota&) {
              expect(!batch_axis(out), kCounts);
              return Tracked();
            },
            [&](const Elementwise&) { return unify(in); },
            [&](const Reshape&) { return through_reshape(in[0], out); },
            [&](const View& op) { return through_view(op, in[0], out); },
            [&](const Concat& op) { return apart_from(unify(in), op.axis); },
            [&](const Gather& op) {
              return unify(through_view(followed_axes(op.axes), in[0], out), unify(in.subspan(1)));
            },
            [&](const Scatter& op) {
              const Tracked updates =
                  unify(through_view(followed_axes(op.axes), in[0], in[1]), unify(in.subspan(1)));
              const Tracked data = rows_of(in[0]);
              expect(updates.has_value() == data.has_value(), kMixes);
              return data ? Tracked(Rows{data->axis, updates->inner}) : data;
            },
            [&](const Reduce&) { return unify(in); },  // Its shape tells if the axis is gone.
            [&](const Scan& op) { return apart_from(unify(in), op.axis); },
            [&](const Softmax& op) { return apart_from(unify(in), op.axis); },
            [&](const Normalize&) { return apart_from(unify(in), out->rank() - 1); },
            [&](const ArgSort&) { return apart_from(unify(in), out->rank() - 1); },
            [&](const Random&) {
              expect(false, "draws random numbers");
              return Tracked();
            },
            [&](const Trees&) { return apart_from(rows_of(in[0]), 1); },
            [&](const MatMul&) {
              return unify(apart_from(rows_of(in[0]), out->rank() - 1),
                           apart_from(rows_of(in[1]), out->rank() - 2));
            },
            [&](const Conv& op) { return through_window(op.window, node); },
            [&](const Pool& op) { return through_window(op.window, node); },
            [&](const auto&) {
              expect(!unify(in), kMixes);
              return Tracked();
            },
        },
        node.op);
  }

  void visit_if(const Node& node) {
    for (const Graph& region : node.regions) visit(region);
    source_ = node.source();
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      define(node.outputs[i].get(),
             unify(std::array{node.regions[0].results[i], node.regions[1].results[i]}));
    }
  }

  void visit_loop(const Node& node) {
    const Graph& body = node.regions[0];
    for (std::size_t i = 1; i < body.parameters.size(); ++i) {
      const Value* start = node.inputs[i + 1];
      Tracked rows = rows_of(start);
      // It may be a broadcast only in the first iteration.
      if (rows && !rows->inner) rows->inner = exact_div(start->shape[rows->axis], batch_);
      define(body.parameters[i].get(), rows);
    }
    visit(body);
    source_ = node.source();
    for (std::size_t i = 1; i < body.results.size(); ++i) {
      Tracked rows = rows_of(body.results[i]);
      if (i < body.parameters.size()) {
        rows = unify(rows, rows_of(body.parameters[i].get()));
      } else if (rows) {
        ++rows->axis;
      }
      define(node.outputs[i - 1].get(), rows);
    }
  }

  // A condition is a scalar and sizes have a fixed length, so neither can hold rows.
  void visit(const Graph& graph) {
    const auto checks = counts_of_violations(graph);
    for (const auto& node : graph.nodes) {
      source_ = node->source();
      if (const auto* require = node->as<Require>()) {
        for (const Condition& each : require->any_of) expect(suits_any_batch(each), kCounts);
      } else if (node->as<If>() != nullptr) {
        visit_if(*node);
      } else if (node->as<Loop>() != nullptr) {
        visit_loop(*node);
      } else if (!node->outputs.empty() && !checks.contains(node.get())) {
        define(node->output(), through(*node));
      }
    }
  }

  Dim batch_;
  std::string name_;
  std::string source_;
  std::unordered_map<const Value*, Rows> rows_;
};

}  // namespace

std::optional<std::string> find_batching_obstacle(const Module& module) {
  if (module.main.parameters.empty()) return "the model has no inputs";
  const Value& first = *module.main.parameters.front();
  if (first.rank() == 0 || !first.shape[0].symbol_name()) {
    return fmt::format("input '{}' has no free leading axis", module.input_names.front());
  }
  try {
    RowTracker(first.shape[0]).check(module);
  } catch (const Obstacle& obstacle) {
    return obstacle.reason;
  }
  return {};
}

}  // namespace ingot::passes
