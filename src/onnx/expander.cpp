#include "onnx/expander.h"

#include <algorithm>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

/// One expansion of one graph: the model's, a subgraph or a function's body.
class Expander {
 public:
  /// `outer` is the enclosing graph, and `call_attributes` are those of the enclosing function.
  Expander(const GraphDef& graph, const Plan& plan, graph::Builder& builder, const Expander* outer,
           const Attributes* call_attributes)
      : graph_(&graph),
        plan_(&plan),
        schedule_(&plan.schedules.at(&graph)),
        builder_(&builder),
        outer_(outer),
        call_attributes_(call_attributes) {}

  Values run(Bindings inputs) {
    values_ = std::move(inputs);
    add_initializers();
    for (const NodeDef* node : schedule_->nodes) {
      try {
        define_outputs(*node, expand(*node));
      } catch (const Error& error) {
        fail(error.code(), "{}: {}", describe(*node), error.what());
      }
    }
    Values outputs;
    for (const std::string& name : graph_->outputs) outputs.push_back(look_up(name));
    return outputs;
  }

 private:
  void add_initializers() {
    builder_->set_sources({});
    for (const auto& [name, value] : graph_->initializers) {
      if (!schedule_->used.contains(name) || values_.contains(name)) continue;
      if (const auto* unsupported = std::get_if<Unsupported>(&value)) {
        fail(Code::kUnsupported, "'{}' is {}, which Ingot does not support", name,
             unsupported->what);
      }
      values_[name] = builder_->constant(std::get<Tensor>(value));
    }
  }

  /// Null for an input that a function's caller left out.
  [[nodiscard]] graph::Value* look_up(const std::string& name) const {
    for (const Expander* scope = this; scope != nullptr; scope = scope->outer_) {
      const auto entry = scope->values_.find(name);
      if (entry != scope->values_.end()) return entry->second;
    }
    fail(Code::kInvalidArgument, "no input, initializer or node defines '{}'", name);
  }

  [[nodiscard]] Attributes resolve_attributes(const NodeDef& node) const {
    Attributes resolved;
    for (const auto& [name, attribute] : node.attributes) {
      const auto* reference = std::get_if<AttributeReference>(&attribute);
      if (reference == nullptr || call_attributes_ == nullptr) {
        resolved.emplace(name, attribute);
      } else if (call_attributes_->contains(reference->name)) {
        resolved.emplace(name, call_attributes_->at(reference->name));
      }
    }
    return resolved;
  }

  Values expand(const NodeDef& definition) {
    Values inputs;
    for (const std::string& name : definition.inputs) {
      inputs.push_back(name.empty() ? nullptr : look_up(name));
    }
    const Callee& callee = plan_->callees.at(&definition);
    if (callee.function != nullptr) {
      return call(*callee.function, inputs, resolve_attributes(definition));
    }

    Node::Context context{builder_, callee.opset, inputs, resolve_attributes(definition)};
    for (const std::string& name : definition.outputs) {
      context.needed_outputs.push_back(schedule_->used.contains(name));
    }
    context.expand_subgraph = [&](const GraphDef& subgraph, graph::Builder& into,
                                  const Values& arguments) {
      Values results = expand_subgraph(subgraph, into, arguments);
      into.set_sources({describe(definition)});
      return results;
    };
    builder_->set_sources({describe(definition)});
    Node node(definition, std::move(context));
    Values outputs = callee.op->expand(node).values;
    node.check_all_read();
    return outputs;
  }

  Values expand_subgraph(const GraphDef& subgraph, graph::Builder& into,
                         const Values& arguments) const {
    Bindings inputs;
    auto argument = arguments.begin();
    for (const InputDef& input : subgraph.inputs) {
      // Old files list a subgraph's initializers after its inputs.
      if (argument != arguments.end()) {
        inputs[input.name] = *argument++;
      } else if (std::ranges::count(subgraph.initializers, input.name, &Initializer::name) == 0) {
        fail(Code::kInvalidArgument, "the subgraph's input '{}' is given no value", input.name);
      }
    }
    if (argument != arguments.end()) {
      fail(Code::kInvalidArgument, "the subgraph has {} inputs, but is given {}",
           subgraph.inputs.size(), arguments.size());
    }
    Values results = Expander(subgraph, *plan_, into, this, call_attributes_).run(inputs);
    if (std::ranges::count(results, nullptr) != 0) {
      fail(Code::kInvalidArgument, "the subgraph returns an input that was left out");
    }
    return results;
  }

  [[nodiscard]] Values call(const FunctionDef& function, Values arguments,
                            Attributes attributes) const {
    const std::vector<InputDef>& parameters = function.body.inputs;
    if (arguments.size() > parameters.size()) {
      fail(Code::kInvalidArgument, "the function has {} inputs, but is given {}", parameters.size(),
           arguments.size());
    }
    attributes.insert(function.defaults.begin(), function.defaults.end());
    for (const auto& [name, attribute] : attributes) {
      if (std::ranges::count(function.attribute_names, name) == 0) {
        fail(Code::kInvalidArgument, "unexpected attribute '{}'", name);
      }
      if (std::holds_alternative<Subgraph>(attribute)) {
        fail(Code::kUnsupported, "passing the graph '{}' to a function is not supported", name);
      }
    }
    arguments.resize(parameters.size());
    Bindings inputs;
    for (std::size_t i = 0; i < parameters.size(); ++i) inputs[parameters[i].name] = arguments[i];
    return Expander(function.body, *plan_, *builder_, nullptr, &attributes).run(inputs);
  }

  void define_outputs(const NodeDef& node, const Values& outputs) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!schedule_->used.contains(name)) continue;
      if (i >= outputs.size() || outputs[i] == nullptr) {
        fail(Code::kInvalidArgument, "unexpected output {} '{}'", i, name);
      }
      if (outputs[i]->rank() > INGOT_MAX_RANK) {
        fail(Code::kUnsupported, "'{}' has rank {}, and the most that Ingot takes is {}", name,
             outputs[i]->rank(), INGOT_MAX_RANK);
      }
      values_[name] = outputs[i];
    }
  }

  const GraphDef* graph_;
  const Plan* plan_;
  const Schedule* schedule_;
  graph::Builder* builder_;
  const Expander* outer_;
  const Attributes* call_attributes_;
  Bindings values_;
};

}  // namespace

Values expand_graph(const GraphDef& graph, const Plan& plan, Bindings inputs,
                    graph::Builder& builder) {
  return Expander(graph, plan, builder, nullptr, nullptr).run(std::move(inputs));
}

}  // namespace ingot::onnx
