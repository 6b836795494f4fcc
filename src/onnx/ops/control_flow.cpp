// Operators with subgraphs.
#include <algorithm>
#include <array>
#include <limits>

#include "core/fail.h"
#include "onnx/flow/branch.h"
#include "onnx/flow/loop.h"
#include "onnx/flow/steps.h"
#include "onnx/registry.h"
#include "onnx/schedule.h"

namespace ingot::onnx {
namespace {

/// Leaves out those of `outputs`, from `first` on, that nothing uses.
Data only_needed(const Node& node, Data outputs, int first) {
  for (int i = first; i < std::ssize(outputs); ++i) {
    if (!node.needs_output(i)) outputs[i] = {};
  }
  return outputs;
}

Datum required_datum(Node& node, int index) {
  Datum x = node.datum(index);
  if (x.is_absent()) fail(Code::kInvalidArgument, "input {} is missing", index);
  return x;
}

Outputs if_else(Node& node) {
  const std::array branches = {node.required<Subgraph>("then_branch"),
                               node.required<Subgraph>("else_branch")};
  const Expr condition = node.input(0);
  node.check_all_read();  // The expander may finish this node on its own.
  return choose(condition, [&](int side, graph::Builder& into) {
    return only_needed(node, node.expand(*branches.at(side), into, {}), 0);
  });
}

void check_body(const GraphDef& body, std::size_t inputs, std::size_t outputs) {
  if (body.inputs.size() >= inputs && body.outputs.size() >= outputs) return;
  fail(Code::kInvalidArgument,
       "the body has {} inputs and {} outputs, but must have {} inputs and at least {} outputs",
       body.inputs.size(), body.outputs.size(), inputs, outputs);
}

/// Exporters declare the iteration number and the condition either as scalars or as vectors.
Expr as_declared(Expr scalar, const InputDef& input) {
  return input.shape && input.shape->size() == 1 ? scalar.reshape({1}) : scalar;
}

std::int64_t count_uses(const GraphDef& graph, const std::string& name) {
  std::int64_t count = std::ranges::count(graph.outputs, name);
  for (const NodeDef& node : graph.nodes) {
    count += std::ranges::count(node.inputs, name);
    for (const GraphDef* subgraph : subgraphs_of(node)) count += count_uses(*subgraph, name);
  }
  return count;
}

/// What a Loop's body does with a carried value. tf2onnx carries even the weights.
Carried::Use use_of_carried(const GraphDef& body, std::size_t index) {
  const std::string& before = body.inputs[index + 2].name;
  const std::string& after = body.outputs[index + 1];
  const auto copies = [&](const NodeDef& node) {
    return node.op_type == "Identity" && node.inputs == Strings{before} &&
           node.outputs == Strings{after};
  };
  if (before == after || std::ranges::any_of(body.nodes, copies)) return Carried::Use::kKeeps;
  const auto appends = [&](const NodeDef& node) {
    const bool at_end =
        node.inputs.size() == 2 || (node.inputs.size() == 3 && node.inputs[2].empty());
    return node.op_type == "SequenceInsert" && node.domain.empty() && at_end &&
           node.inputs[0] == before && node.outputs == Strings{after};
  };
  const bool only_appends = std::ranges::any_of(body.nodes, appends) &&
                            count_uses(body, before) == 1 && count_uses(body, after) == 1;
  return only_appends ? Carried::Use::kAppends : Carried::Use::kReplaces;
}

/// Whether a Loop is known not to run, and nothing asks for the type of what it would collect.
bool can_skip(const Node& node, Expr limit, Expr condition, int carried) {
  for (int i = carried; i < node.output_count(); ++i) {
    if (node.needs_output(i)) return false;
  }
  return graph::known_splat(limit.value()) == 0 || graph::known_splat(condition.value()) == 0;
}

/// The results of a Loop's body, whose first is the condition.
Data with_condition(Datum condition, const Data& outputs) {
  return joined({std::move(condition)}, outputs);
}

Outputs loop(Node& node) {
  const auto body = node.required<Subgraph>("body");
  const Integers unlimited = {std::numeric_limits<std::int64_t>::max()};
  const Expr limit = node.optional_input(0).value_or(node.vector(unlimited));
  const Expr condition = node.optional_input(1).value_or(node.scalar(DType::kBool, 1));
  const int count = std::max(node.input_count() - 2, 0);
  check_body(*body, count + 2, count + 1);
  Data starts(count);
  for (int i = 0; i < count; ++i) starts[i] = required_datum(node, i + 2);
  // The body need not fit then, as when it reads the elements of an empty list.
  if (can_skip(node, limit, condition, count)) return starts;
  std::vector<Carried> carried(count);
  for (int i = 0; i < count; ++i) carried[i] = {starts[i], use_of_carried(*body, i)};
  return carry_through_loop(limit, condition, carried, [&](Expr iteration, const Data& values) {
    graph::Builder& into = iteration.builder();
    const Data leading = {as_declared(iteration, body->inputs[0]),
                          as_declared({into, into.scalar(DType::kBool, 1)}, body->inputs[1])};
    const Data results = node.expand(*body, into, joined(leading, values));
    return with_condition(results[0],
                          only_needed(node, {results.begin() + 1, results.end()}, count));
  });
}

/// An attribute of Scan that has a number for each of `count` inputs or outputs.
Integers scan_list(Node& node, std::string_view name, std::size_t count) {
  const auto* given = node.find<Integers>(name);
  if (given == nullptr) return Integers(count);
  check_length(name, given->size(), count);
  return *given;
}

Integers scan_directions(Node& node, std::string_view name, std::size_t count) {
  Integers directions = scan_list(node, name, count);
  if (std::ranges::any_of(directions, [](std::int64_t each) { return each != 0 && each != 1; })) {
    fail(Code::kInvalidArgument, "attribute '{}' must hold only 0 and 1, but is [{}]", name,
         fmt::join(directions, ", "));
  }
  return directions;
}

/// A Scan's operands. Its tensors may hold codes.
struct Scanned {
  Subgraph body;
  Data states;
  Data inputs;
};

Scanned read_scanned(Node& node, int first) {
  Scanned scan{node.required<Subgraph>("body")};
  const auto inputs = node.required<std::int64_t>("num_scan_inputs");
  if (inputs < 1 || inputs > node.input_count() - first) {
    fail(Code::kInvalidArgument, "attribute 'num_scan_inputs' is {}, but must be from 1 to {}",
         inputs, node.input_count() - first);
  }
  for (int i = first; i < node.input_count(); ++i) {
    const Datum x = node.datum(i);
    Data& list = i < node.input_count() - inputs ? scan.states : scan.inputs;
    list.push_back(x.value != nullptr ? x : Datum(node.input(i)));
  }
  check_body(*scan.body, scan.states.size() + scan.inputs.size(), scan.states.size());
  return scan;
}

/// Replaces a datum's tensor by what `change` makes of it with `builder`.
void rearrange(Datum& datum, graph::Builder& builder, const std::function<Expr(Expr)>& change) {
  if (datum.value != nullptr) datum.value = change({builder, datum.value}).value();
}

/// Requires that the leading axes of `x` have these extents.
Expr expect_leading(Expr x, const Dims& leading) {
  const int count = static_cast<int>(leading.size());
  graph::check_axis(x.value(), count - 1);
  return x.expect_shape(joined(leading, x.extents(count, x.rank())));
}

/// Calls `step` with the states, then each input at one position of its leading axis.
Data scan_rows(graph::Builder& builder, const Data& states, const Data& inputs,
               const std::function<Data(graph::Builder&, const Data&)>& step) {
  std::vector<Carried> carried;
  carried.reserve(states.size());
  for (const Datum& state : states) carried.push_back({state});
  const Expr count(builder, builder.dim(inputs.front().value->shape[0]));
  const Expr always(builder, builder.scalar(DType::kBool, 1));
  return carry_through_loop(count, always, carried, [&](Expr iteration, const Data& values) {
    graph::Builder& into = iteration.builder();
    const Dim position = into.read_dims(iteration.value()).front();
    Data rows = inputs;
    for (Datum& row : rows)
      rearrange(row, into, [&](Expr x) { return at_position(x, 0, position); });
    return with_condition(always, step(into, joined(values, rows)));
  });
}

Data scan_body(const Node& node, graph::Builder& builder, const Scanned& scan) {
  return scan_rows(builder, scan.states, scan.inputs, [&](graph::Builder& into, const Data& given) {
    return only_needed(node, node.expand(*scan.body, into, given),
                       static_cast<int>(scan.states.size()));
  });
}

/// In opset 8 every operand has a batch axis first, and each row is scanned on its own.
Outputs scan_batches(Node& node) {
  Scanned all = read_scanned(node, 1);
  const Integers backward = scan_directions(node, "directions", all.inputs.size());
  graph::check_axis(all.inputs[0].value, 1);
  const Dim batch = all.inputs[0].value->shape[0];
  const Dim longest = all.inputs[0].value->shape[1];
  for (Datum& state : all.states) {
    rearrange(state, node.builder(), [&](Expr x) { return expect_leading(x, {batch}); });
  }
  for (Datum& input : all.inputs) {
    rearrange(input, node.builder(), [&](Expr x) { return expect_leading(x, {batch, longest}); });
  }
  Data operands = joined(all.states, all.inputs);
  const std::optional<Expr> lengths = node.optional_input(0);
  if (lengths) operands.emplace_back(checked_lengths(lengths->expect_shape({batch}), longest));

  return scan_rows(node.builder(), {}, operands, [&](graph::Builder& into, const Data& row) {
    const Dim length =
        lengths ? min(max(into.read_dims(row.back().value).front(), 0), longest) : longest;
    const auto inputs = row.begin() + std::ssize(all.states);
    Scanned one{all.body, {row.begin(), inputs}, {inputs, inputs + std::ssize(all.inputs)}};
    for (std::size_t i = 0; i < one.inputs.size(); ++i) {
      rearrange(one.inputs[i], into, [&](Expr x) {
        return backward[i] != 0 ? x.slice(0, length - 1, length, -1) : x.slice(0, 0, length);
      });
    }
    Data outputs = scan_body(node, into, one);
    for (std::size_t i = one.states.size(); i < outputs.size(); ++i) {
      rearrange(outputs[i], into, [&](Expr x) { return x.pad(0, 0, longest - length, 0); });
    }
    return outputs;
  });
}

Outputs scan(Node& node) {
  if (node.opset() < 9) return scan_batches(node);
  Scanned scan = read_scanned(node, 0);
  const Integers input_axes = scan_list(node, "scan_input_axes", scan.inputs.size());
  const Integers backward = scan_directions(node, "scan_input_directions", scan.inputs.size());
  for (std::size_t i = 0; i < scan.inputs.size(); ++i) {
    rearrange(scan.inputs[i], node.builder(), [&](Expr x) {
      x = move_axis(x, checked_axis(input_axes[i], x.rank()), 0);
      if (i > 0) x = expect_leading(x, {scan.inputs[0].value->shape[0]});
      return backward[i] != 0 ? x.reverse(0) : x;
    });
  }
  const std::size_t collected = scan.body->outputs.size() - scan.states.size();
  const Integers output_axes = scan_list(node, "scan_output_axes", collected);
  const Integers prepended = scan_directions(node, "scan_output_directions", collected);
  Data outputs = scan_body(node, node.builder(), scan);
  for (std::size_t i = 0; i < collected; ++i) {
    rearrange(outputs[scan.states.size() + i], node.builder(), [&](Expr x) {
      return move_axis(prepended[i] != 0 ? x.reverse(0) : x, 0,
                       checked_axis(output_axes[i], x.rank()));
    });
  }
  return outputs;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"If", if_else,
     "A branch that does not fit its shapes fails only the calls that take it. The branches' "
     "results may differ in rank only if the following nodes of the same graph rule one out, or "
     "bring both to one rank."},
    {"Loop", loop,
     "A carried value must keep its rank. The body's condition counts even if the node is given "
     "none, as in ONNX Runtime."},
    {"Scan", scan, "A state must keep its rank."},
});

}  // namespace

Operators control_flow_operators() { return kOperators; }

}  // namespace ingot::onnx
