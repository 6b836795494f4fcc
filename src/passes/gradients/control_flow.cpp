// The way back through a region is a region too, which first computes the forward values again.
#include <algorithm>
#include <ranges>

#include "graph/clone.h"
#include "graph/identity_view.h"
#include "passes/gradients/rules.h"

namespace ingot::passes::gradients {
namespace {

using graph::Builder;
using graph::Graph;
using graph::Node;
using graph::Value;
using Values = std::vector<Value*>;

// The operands, and the values from outside that the regions use, that want a gradient.
Values wanted_captures(const Tape& tape, const Node& node) {
  Values values = uses_of(node);
  std::erase_if(values, [&](const Value* value) { return !tape.wants(value); });
  return values;
}

void pull_back_region(Tape& tape, const Graph& region, const Node& node) {
  for (const auto& inner : std::views::reverse(region.nodes)) pull_back(tape, *inner);
  tape.builder().set_sources(node.sources);
}

Expr row_of(Builder& into, Value* stack, const Dim& position) {
  graph::View view = graph::identity_view(stack->rank() - 1);
  view.axes.insert(view.axes.begin(), {graph::View::kFixed, position});
  return {into, into.view(stack, view, {stack->shape.begin() + 1, stack->shape.end()})};
}

void assign(Builder& builder, const Dims& symbols, const Dims& values) {
  if (!symbols.empty()) builder.append(graph::ReadDims{}, {builder.dims(values)}).symbols = symbols;
}

// A loop that goes through the iterations of another from last to first. It carries the gradients
// of the carried values and the sums of those of outer ones, and collects what the tape defers.
class LoopReversal {
 public:
  LoopReversal(Tape& tape, const Node& loop)
      : tape_(tape),
        loop_(loop),
        body_(loop.regions[0]),
        carried_count_(body_.parameters.size() - 1) {
    for (std::size_t i = 0; i < carried_count_; ++i) {
      if (tape.wants(parameter(i)) || tape.wants(loop.outputs[i].get())) carried_.push_back(i);
      for (const Dim& extent : parameter(i)->shape) {
        if (std::ranges::count(loop.symbols, extent) > 0) varying_.push_back(extent);
      }
    }
    for (std::size_t i = carried_count_; i < loop.outputs.size(); ++i) {
      if (const auto g = tape.gradient(loop.outputs[i].get())) collected_.emplace_back(i, *g);
    }
  }

  void run() {
    Builder& builder = tape_.builder();
    record();
    // Which outer values need a sum shows only once the way back has been built.
    Graph trial;
    Builder trial_builder(builder.symbols(), trial);
    trial_builder.set_sources(loop_.sources);
    Tape found = step_back(trial_builder, trial.add_parameter({DType::kInt64, {}}), {});
    summed_ = wanted_captures(tape_, loop_);
    std::erase_if(summed_, [&](const Value* value) { return !found.gradient(value); });

    // The shorter runs of arguments_at() overwrite the symbols of the varying extents.
    Dims last(varying_.size());
    std::ranges::generate(last, [&] { return builder.symbols().fresh(); });
    assign(builder, last, varying_);
    Values starts;
    for (const std::size_t i : carried_) {
      Dims shape = parameter(i)->shape;
      for (std::size_t j = 0; j < last.size(); ++j) {
        std::ranges::replace(shape, varying_[j], last[j]);
      }
      starts.push_back(tape_.gradient_or_zeros(loop_.outputs[i].get()).expect_shape(shape).value());
    }
    for (const Value* value : summed_) starts.push_back(tape_.filled(value, 0).value());
    const Values outputs =
        builder.loop(builder.dim(iterations_), builder.scalar(DType::kBool, 1), starts,
                     [&](Builder& into, auto parameters) { return build_body(into, parameters); });
    assign(builder, varying_, last);
    hand_over(outputs);
  }

 private:
  [[nodiscard]] const Value* parameter(std::size_t carried) const {
    return body_.parameters[carried + 1].get();
  }

  // The forward loop again, without what it collects.
  [[nodiscard]] Node& replay(const Tape& tape) const {
    Node& copy = tape.replay(loop_);
    copy.outputs.resize(carried_count_);
    copy.regions[0].results.resize(carried_count_ + 1);
    copy.symbols = varying_;
    return copy;
  }

  // Counts the iterations, and stacks what each starts from unless its shape varies.
  void record() {
    Node& copy = replay(tape_);
    iterations_ = copy.symbols.emplace_back(tape_.builder().symbols().fresh());
    tape_.note_changing(iterations_);
    Graph& body = copy.regions[0];
    for (const auto& each :
         std::span(body.parameters).first(varying_.empty() ? body.parameters.size() : 1)) {
      body.results.push_back(each.get());
      history_.push_back(copy.add_output({each->dtype, joined({iterations_}, each->shape)}));
    }
  }

  // What the body was given in an iteration.
  [[nodiscard]] Values arguments_at(Builder& into, const Dim& iteration) const {
    Values arguments = {into.dim(iteration)};
    for (Value* stack : std::span(history_).subspan(1)) {
      arguments.push_back(row_of(into, stack, iteration).value());
    }
    if (varying_.empty()) return arguments;
    // Tensors of different shapes cannot be stacked, so the loop runs again up to there.
    Node& copy = replay(Tape(into, tape_, Graph(), {}));
    copy.inputs[0] = arguments[0];
    for (const auto& output : copy.outputs) arguments.push_back(output.get());
    return arguments;
  }

  // The way back through one iteration, given the gradients of what it carries on.
  [[nodiscard]] Tape step_back(Builder& into, Value* steps_done,
                               std::span<Value* const> carried) const {
    const Dim done = into.read_dims(steps_done).front();
    const Dim iteration = iterations_ - 1 - done;
    Tape inner(into, tape_, body_, arguments_at(into, iteration));

    inner.defer_scatters();
    for (const Dim& symbol : varying_) inner.note_changing(symbol);
    for_each_node(body_, [&](const Node& node) {
      for (const Dim& symbol : node.symbols) inner.note_changing(symbol);
    });

    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const Value* result = body_.results[carried_[i] + 1];
      if (!inner.wants(result)) continue;
      inner.add(result, carried.empty() ? inner.filled(result, 0) : Expr(into, carried[i]));
    }
    for (const auto& [output, stack] : collected_) {
      inner.add(body_.results[output + 1], row_of(into, stack.value(), iteration));
    }
    pull_back_region(inner, body_, loop_);
    return inner;
  }

  Values build_body(Builder& into, std::span<Value* const> parameters) {
    Tape inner = step_back(into, parameters[0], parameters.subspan(1, carried_.size()));
    Values results = {into.scalar(DType::kBool, 1)};
    for (const std::size_t i : carried_) {
      results.push_back(inner.gradient_or_zeros(parameter(i)).value());
    }
    for (const Value* value : summed_) {
      const Expr sum(into, parameters[results.size()]);
      results.push_back((sum + inner.gradient_or_zeros(value)).value());
    }
    deferred_ = inner.deferred();
    for (const auto& [value, part] : deferred_) {
      results.push_back(part.gradient.value());
      // The ranks are made to agree before they are stacked.
      for (const Expr index : part.indices) {
        const int rank = part.gradient.rank();
        results.push_back(index.placed_at(rank - index.rank(), rank).value());
      }
    }
    return results;
  }

  void hand_over(const Values& outputs) {
    Builder& builder = tape_.builder();
    auto next = outputs.begin();
    const auto take = [&] { return Expr(builder, *next++); };
    for (const std::size_t i : carried_) {
      const Expr g = take();
      if (tape_.wants(loop_.inputs[i + 2])) tape_.add(loop_.inputs[i + 2], g);
    }
    for (const Value* value : summed_) tape_.add(value, take());
    for (auto& [value, part] : deferred_) {
      part.gradient = take();
      for (Expr& index : part.indices) index = take();
      for (int& axis : part.axes) axis += axis == graph::kIndexed ? 0 : 1;
      tape_.add_scattered(value, part);
    }
  }

  Tape& tape_;
  const Node& loop_;
  const Graph& body_;
  std::size_t carried_count_;
  std::vector<std::size_t> carried_;                     // Those that have a gradient.
  std::vector<std::pair<std::size_t, Expr>> collected_;  // Outputs, with their gradients.
  Dims varying_;                                         // The carried extents that change.
  Dim iterations_;
  Values history_;  // The body's arguments, stacked.
  Values summed_;
  std::vector<std::pair<const Value*, Scattered>> deferred_;
};

}  // namespace

void pull_back_if(Tape& tape, const Node& node) {
  const Values captures = wanted_captures(tape, node);
  std::vector<std::optional<Expr>> gradients;
  gradients.reserve(node.outputs.size());
  for (const auto& output : node.outputs) gradients.push_back(tape.gradient(output.get()));

  const auto back_through = [&](const Graph& region) {
    return [&](Builder& into) {
      Tape inner(into, tape, region, {});
      for (std::size_t i = 0; i < gradients.size(); ++i) {
        if (const auto& g = gradients[i]; g && inner.wants(region.results[i])) {
          inner.add(region.results[i], {into, g->value()});
        }
      }
      pull_back_region(inner, region, node);
      Values results;
      for (const Value* value : captures) results.push_back(inner.gradient_or_zeros(value).value());
      return results;
    };
  };
  Builder& builder = tape.builder();
  const Values sums = builder.branch(tape.exact(node.inputs[0]).value(),
                                     back_through(node.regions[0]), back_through(node.regions[1]));
  for (std::size_t i = 0; i < sums.size(); ++i) tape.add(captures[i], {builder, sums[i]});
}

void pull_back_loop(Tape& tape, const Node& node) { LoopReversal(tape, node).run(); }

}  // namespace ingot::passes::gradients
