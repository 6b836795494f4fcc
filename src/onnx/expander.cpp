#include "onnx/expander.h"

#include <algorithm>

#include "core/fail.h"
#include "onnx/narrow.h"
#include "onnx/strings.h"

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

  Data run(Bindings inputs) {
    values_ = std::move(inputs);
    add_initializers();
    for (const NodeDef* node : schedule_->nodes) {
      try {
        define_outputs(*node, expand(*node));
      } catch (const Error& error) {
        fail(error.code(), "{}: {}", describe(*node), error.what());
      }
    }
    Data outputs;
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

  Data expand(const NodeDef& definition) {
    Data inputs;
    for (const std::string& name : definition.inputs) {
      inputs.push_back(name.empty() ? Datum() : look_up(name));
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
                                  const Data& arguments) {
      Data results = expand_subgraph(subgraph, into, arguments);
      into.set_sources({describe(definition)});
      return results;
    };
    builder_->set_sources({describe(definition)});
    Node node(definition, std::move(context));
    Data outputs = callee.op->expand(node).data;
    node.check_all_read();
    if (node.moved_meaning() != nullptr) {
      for (Datum& output : outputs) output.object = node.moved_meaning();
    }
    return outputs;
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
        fail(Code::kInvalidArgument, "the subgraph's input '{}' is given no value", input.name);
      }
    }
    if (argument != arguments.end()) {
      fail(Code::kInvalidArgument, "the subgraph has {} inputs, but is given {}",
           subgraph.inputs.size(), arguments.size());
    }
    Data results = Expander(subgraph, *plan_, into, this, call_attributes_).run(inputs);
    if (std::ranges::any_of(results, &Datum::is_absent)) {
      fail(Code::kInvalidArgument, "the subgraph returns an input that was left out");
    }
    return results;
  }

  [[nodiscard]] Data call(const FunctionDef& function, Data arguments,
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

  void define_outputs(const NodeDef& node, const Data& outputs) {
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string& name = node.outputs[i];
      if (!schedule_->used.contains(name)) continue;
      if (i >= outputs.size() || outputs[i].is_absent()) {
        fail(Code::kInvalidArgument, "unexpected output {} '{}'", i, name);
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
  const Plan* plan_;
  const Schedule* schedule_;
  graph::Builder* builder_;
  const Expander* outer_;
  const Attributes* call_attributes_;
  Bindings values_;
};

}  // namespace

Data expand_graph(const GraphDef& graph, const Plan& plan, Bindings inputs,
                  graph::Builder& builder) {
  return Expander(graph, plan, builder, nullptr, nullptr).run(std::move(inputs));
}

}  // namespace ingot::onnx
