#include "onnx/expander.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/flow/branch.h"
#include "onnx/narrow.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

// A graph that is passed to a function, or a body that is built several times, multiplies the work
// in ways that the plan does not count.
constexpr std::int64_t kMaxExpansions = 8'000'000;
constexpr int kMaxDepth = 128;
// Each fork that is opened inside another doubles the work.
constexpr int kMaxOpenForks = 6;

class Expander;

/// What all expansions of one model share.
struct Import {
  const Plan* plan;
  std::int64_t expansions = 0;
  int depth = 0;
  int open_forks = 0;
};

/// Counts one level of nesting for as long as it lives.
class Level {
 public:
  Level(int& depth, int limit, std::string_view what) : depth_(&depth) {
    if (depth == limit) fail(Code::kUnsupported, "{} nest more than {} deep", what, limit);
    ++depth;
  }
  Level(const Level&) = delete;
  Level& operator=(const Level&) = delete;
  ~Level() { --*depth_; }

 private:
  int* depth_;
};

/// A call of one of the model's functions.
struct Call {
  const NodeDef* node;
  const Expander* caller;
  Attributes attributes;
};

template <typename... Args>
[[noreturn]] void fail_malformed(fmt::format_string<Args...> format, Args&&... args) {
  throw Malformed(fmt::format(format, std::forward<Args>(args)...));
}

/// Runs `action`, and puts the node's name before its errors.
template <typename Action>
void naming(const NodeDef& node, const Action& action) {
  try {
    action();
  } catch (const Malformed& error) {
    fail_malformed("{}: {}", describe(node), error.what());
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", describe(node), error.what());
  }
}

/// Runs `action` where a fork that it leaves open cannot be carried on.
template <typename Action>
auto closing_forks(const Action& action) {
  try {
    return action();
  } catch (const RanksDiffer& error) {
    throw Error(error.code(), error.what());
  }
}

/// One expansion of one graph: the model's, a subgraph or a function's body.
class Expander {
 public:
  /// `outer` is the enclosing graph, and `call` that of the enclosing function.
  Expander(const GraphDef& graph, Import& import, graph::Builder& builder, const Expander* outer,
           const Call* call)
      : graph_(&graph),
        import_(&import),
        schedule_(&import.plan->schedules.at(&graph)),
        builder_(&builder),
        outer_(outer),
        call_(call) {}

  Data run(Bindings inputs) {
    const Level level(import_->depth, kMaxDepth, "the model's functions and subgraphs");
    values_ = std::move(inputs);
    add_initializers();
    while (!is_done()) advance();
    return outputs();
  }

 private:
  [[nodiscard]] bool is_done() const { return next_ == schedule_->nodes.size(); }

  [[nodiscard]] Data outputs() const {
    Data data;
    data.reserve(graph_->outputs.size());
    for (const std::string& name : graph_->outputs) data.push_back(look_up(name));
    return data;
  }

  /// Expands the next node, and if it leaves a fork open, as many more as it takes to close it.
  void advance() {
    if (++import_->expansions > kMaxExpansions) {
      fail(Code::kUnsupported, "the model expands to more than {} nodes", kMaxExpansions);
    }
    const NodeDef& node = *schedule_->nodes[next_++];
    std::optional<RanksDiffer> open;
    naming(node, [&] {
      try {
        define_outputs(node, expand(node));
      } catch (const RanksDiffer& error) {
        open = error;
      }
    });
    if (open && !close_fork(node, *open->fork)) {
      throw RanksDiffer(fmt::format("{}: {}", describe(node), open->what()), open->fork);
    }
  }

  /// Expands the nodes after `node` on both sides of its fork, until one side fails or all that is
  /// still needed has one rank. If the graph ends first, its outputs become the fork's results.
  bool close_fork(const NodeDef& node, Fork& fork) {
    const Level level(import_->open_forks, kMaxOpenForks, "branches whose ranks differ");
    std::array sides = {Expander(*graph_, *import_, fork.regions[0].builder(), this, call_),
                        Expander(*graph_, *import_, fork.regions[1].builder(), this, call_)};
    for (const int side : {0, 1}) {
      sides.at(side).next_ = next_;
      naming(node, [&] { sides.at(side).define_outputs(node, fork.results.at(side)); });
    }
    builder_->set_sources({describe(node)});
    const auto last_use = last_uses(*graph_, import_->plan->schedules);
    while (true) {
      if (sides[0].next_ == sides[1].next_) {
        std::erase_if(sides[0].values_,
                      [&](const auto& entry) { return last_use.at(entry.first) < sides[0].next_; });
        if (join_if_ranks_agree(fork, sides)) return true;
        if (sides[0].is_done()) break;
      }
      const int behind = sides[0].next_ <= sides[1].next_ ? 0 : 1;
      const auto step = [&] { closing_forks([&] { sides.at(behind).advance(); }); };
      if (!fork.extend(behind, *builder_, step)) {
        values_.merge(sides.at(1 - behind).values_);
        next_ = sides.at(1 - behind).next_;
        return true;
      }
    }
    fork.results = {sides[0].outputs(), sides[1].outputs()};
    return false;
  }

  bool join_if_ranks_agree(Fork& fork, const std::array<Expander, 2>& sides) {
    const std::map<std::string_view, Datum> needed(sides[0].values_.begin(),
                                                   sides[0].values_.end());
    fork.results = {};
    for (const auto& [name, value] : needed) {
      fork.results[0].push_back(value);
      fork.results[1].push_back(sides[1].values_.at(name));
    }
    if (!fork.ranks_agree(builder_->symbols())) return false;
    const Data outputs = fork.join(*builder_);
    auto output = outputs.begin();
    for (const auto& entry : needed) values_[entry.first] = *output++;
    next_ = sides[0].next_;
    return true;
  }

  void add_initializers() {
    builder_->set_sources({});
    for (const auto& [name, value] : graph_->initializers) {
      if (!schedule_->used.contains(name) || values_.contains(name)) continue;
      if (const auto* unsupported = std::get_if<Unsupported>(&value)) {
        fail(Code::kUnsupported, "'{}' is {}, which Ingot does not support", name,
             unsupported->what);
      }
      const auto* narrow = std::get_if<NarrowTensor>(&value);
      values_[name] = narrow != nullptr ? narrow_constant(*builder_, *narrow)
                                        : stored_constant(*builder_, std::get<Tensor>(value));
    }
  }

  /// Absent for an input that a function's caller left out.
  [[nodiscard]] Datum look_up(const std::string& name) const {
    for (const Expander* scope = this; scope != nullptr; scope = scope->outer_) {
      const auto entry = scope->values_.find(name);
      if (entry != scope->values_.end()) return entry->second;
    }
    fail_malformed("no input, initializer or node defines '{}'", name);
  }

  [[nodiscard]] Attributes resolve_attributes(const NodeDef& node) const {
    Attributes resolved;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr || call_ == nullptr) {
        resolved.emplace(name, attribute);
      } else if (call_->attributes.contains(reference->name)) {
        resolved.emplace(name, call_->attributes.at(reference->name));
      }
    }
    return resolved;
  }

  Data expand(const NodeDef& definition) {
    Data inputs;
    for (const std::string& name : definition.inputs) {
      inputs.push_back(name.empty() ? Datum() : look_up(name));
    }
    const Callee& callee = import_->plan->callees.at(&definition);
    if (callee.function != nullptr) return call(definition, *callee.function, inputs);

    Node::Context context{builder_, callee.opset, inputs, resolve_attributes(definition)};
    for (const std::string& name : definition.outputs) {
      context.needed_outputs.push_back(schedule_->used.contains(name));
    }
    context.expand_subgraph = [&](const GraphDef& subgraph, graph::Builder& into,
                                  const Data& arguments) {
      const auto build = [&] { return expand_subgraph(subgraph, into, arguments); };
      // Only an If that is built in line has its subgraph's outputs for its own.
      Data results =
          definition.op_type == "If" && &into == builder_ ? build() : closing_forks(build);
      into.set_sources({describe(definition)});
      return results;
    };
    builder_->set_sources({describe(definition)});
    Node node(definition, std::move(context));
    Data outputs = callee.op->expand(node).data;
    try {
      node.check_all_read();
    } catch (const Error& error) {
      throw Malformed(error.what());
    }
    if (node.moved_meaning() != nullptr) {
      for (Datum& output : outputs) output.object = node.moved_meaning();
    }
    return outputs;
  }

  /// The graph whose names a subgraph sees. One that was passed to a function sees the caller's.
  [[nodiscard]] const Expander* home_of(const GraphDef& subgraph) const {
    for (const Call* call = call_; call != nullptr; call = call->caller->call_) {
      if (std::ranges::count(subgraphs_of(call->attributes), &subgraph) == 0) break;
      if (std::ranges::count(subgraphs_of(*call->node), &subgraph) > 0) return call->caller;
    }
    return this;
  }

  Data expand_subgraph(const GraphDef& subgraph, graph::Builder& into,
                       const Data& arguments) const {
    Bindings inputs;
    auto argument = arguments.begin();
    for (const InputDef& input : subgraph.inputs) {
      // Old files list a subgraph's initializers after its inputs.
      if (argument != arguments.end()) {
        inputs[input.name] = *argument++;
      } else if (std::ranges::count(subgraph.initializers, input.name, &Initializer::name) == 0) {
        fail_malformed("the subgraph's input '{}' is given no value", input.name);
      }
    }
    if (argument != arguments.end()) {
      fail_malformed("the subgraph has {} inputs, but is given {}", subgraph.inputs.size(),
                     arguments.size());
    }
    const Expander* home = home_of(subgraph);
    Data results = Expander(subgraph, *import_, into, home, home->call_).run(inputs);
    if (std::ranges::any_of(results, &Datum::is_absent)) {
      fail(Code::kInvalidArgument, "the subgraph returns an input that was left out");
    }
    return results;
  }

  [[nodiscard]] Data call(const NodeDef& node, const FunctionDef& function, Data arguments) const {
    const std::vector<InputDef>& parameters = function.body.inputs;
    if (arguments.size() > parameters.size()) {
      fail_malformed("the function has {} inputs, but is given {}", parameters.size(),
                     arguments.size());
    }
    Call call{&node, this, resolve_attributes(node)};
    call.attributes.insert(function.defaults.begin(), function.defaults.end());
    for (const auto& entry : call.attributes) {
      if (std::ranges::count(function.attribute_names, entry.first) == 0) {
        fail_malformed("unexpected attribute '{}'", entry.first);
      }
    }
    arguments.resize(parameters.size());
    Bindings inputs;
    for (std::size_t i = 0; i < parameters.size(); ++i) inputs[parameters[i].name] = arguments[i];
    return Expander(function.body, *import_, *builder_, nullptr, &call).run(inputs);
  }

  void define_outputs(const NodeDef& node, const Data& outputs) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!schedule_->used.contains(name)) continue;
      if (i >= outputs.size() || outputs[i].is_absent()) {
        fail_malformed("unexpected output {} '{}'", i, name);
      }
      const graph::Value* tensor = outputs[i].value;
      if (tensor != nullptr && tensor->rank() > INGOT_MAX_RANK) {
        fail(Code::kUnsupported, "'{}' has rank {}, and the most that Ingot takes is {}", name,
             tensor->rank(), INGOT_MAX_RANK);
      }
      values_[name] = outputs[i];
    }
  }

  const GraphDef* graph_;
  Import* import_;
  const Schedule* schedule_;
  graph::Builder* builder_;
  const Expander* outer_;
  const Call* call_;
  Bindings values_;
  std::size_t next_ = 0;  ///< The position in the schedule.
};

}  // namespace

Data expand_graph(const GraphDef& graph, const Plan& plan, Bindings inputs,
                  graph::Builder& builder) {
  Import import{&plan};
  return Expander(graph, import, builder, nullptr, nullptr).run(std::move(inputs));
}

}  // namespace ingot::onnx
