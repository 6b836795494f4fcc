// Deals a step's nodes out to the programs of its stages, and stashes what passes between them.
#include <fmt/format.h>

#include <algorithm>
#include <deque>

#include "core/fail.h"
#include "graph/builder.h"
#include "graph/clone.h"
#include "passes/training/step.h"

namespace ingot::passes {
namespace {

using namespace graph;

/// Whether each program that needs the node's value had better have a copy of the node.
bool is_free(const Node& node) {
  return node.as<View>() != nullptr || node.as<Reshape>() != nullptr ||
         node.as<Constant>() != nullptr || node.as<DimValues>() != nullptr ||
         node.as<Iota>() != nullptr;
}

class Splitter {
 public:
  Splitter(const Step& step, const Parts& stages)
      : step_(step), whole_(step.program), graph_(whole_.module.main), stages_(stages) {
    const int last = stages.count - 1;
    for (int place = 0; place <= 2 * last; ++place) {
      Part& part = parts_.emplace_back();
      part.program.name = place < last ? fmt::format("forward{}", place)
                                       : fmt::format("backward{}", 2 * last - place);
      part.program.module.symbols = whole_.module.symbols;
    }
    for (std::size_t i = 0; i < graph_.parameters.size(); ++i) {
      parameters_[graph_.parameters[i].get()] = i;
      // The inputs give the free dimensions their sizes.
      if (whole_.inputs[i].role != INGOT_ROLE_INPUT) continue;
      for (std::size_t place = 0; place < parts_.size(); ++place) {
        fetch(graph_.parameters[i].get(), place);
      }
    }
  }

  std::vector<Program> run(std::size_t& stash_count) {
    for (const auto& node : graph_.nodes) {
      const std::size_t place = places_[node.get()] = place_of(*node);
      if (!is_free(*node)) copy(*node, place);
      if (!node->symbols.empty()) share_symbols(*node, floor_ = place);
    }
    for (std::size_t i = 0; i < graph_.results.size(); ++i) {
      Value* result = graph_.results[i];
      std::size_t place = result->producer == nullptr ? 0 : places_.at(result->producer);
      if (whole_.outputs[i].role == INGOT_ROLE_GRADIENT) {
        place = std::max<std::size_t>(place, stages_.count - 1);
      }
      parts_[place].program.add_output(whole_.module.output_names[i], fetch(result, place),
                                       whole_.outputs[i]);
    }
    check_statistics();
    stash_count = stash_count_;
    std::vector<Program> programs;
    programs.reserve(parts_.size());
    for (Part& part : parts_) programs.push_back(std::move(part.program));
    return programs;
  }

 private:
  struct Part {
    Program program;
    std::unordered_map<const Value*, Value*> values;  ///< By the step's.

    Builder builder(const Node& node) {
      Builder result(program.module.symbols, program.module.main);
      result.set_sources(node.sources);
      return result;
    }
  };

  [[nodiscard]] std::size_t place_of(const Node& node) const {
    // A check comes as early as it can, and so before all that relies on it.
    if (node.as<Require>() != nullptr) return floor_;
    std::size_t place = stages_.count - 1;
    if (step_.is_forward(&node)) {
      place = stages_.of.at(&node);
    } else if (const Node* origin = step_.origins.at(&node)) {
      place = parts_.size() - 1 - stages_.of.at(origin);
    }
    for (const Value* value : uses_of(node)) {
      if (value->producer != nullptr) place = std::max(place, places_.at(value->producer));
    }
    return std::max(place, floor_);
  }

  void copy(const Node& node, std::size_t place) {
    Part& part = parts_[place];
    const Node& again = append_clone(part.program.module.main, node,
                                     [&](Value* value) { return fetch(value, place); });
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      part.values[node.outputs[i].get()] = again.outputs[i].get();
    }
  }

  Value* fetch(Value* value, std::size_t place) {
    Part& part = parts_[place];
    if (part.values.contains(value)) return part.values.at(value);
    if (value->producer == nullptr) {
      const std::size_t index = parameters_.at(value);
      return part.values[value] = part.program.add_input(whole_.module.input_names[index], *value,
                                                         whole_.inputs[index]);
    }
    const Node& node = *value->producer;
    if (is_free(node)) {
      copy(node, place);
      return part.values.at(value);
    }
    if (!stashes_.contains(value)) {
      Part& source = parts_[places_.at(&node)];
      stashes_[value] = put(source, source.values.at(value), node);
    }
    return part.values[value] = take(part, stashes_.at(value), *value, node);
  }

  std::size_t put(Part& part, Value* value, const Node& node) {
    part.program.add_output(fmt::format("stash {}", stash_count_),
                            part.builder(node).reshape(value, {product(value->shape)}),
                            bind(INGOT_ROLE_STASH, stash_count_));
    return stash_count_++;
  }

  static Value* take(Part& part, std::size_t stash, const Type& type, const Node& node) {
    // An input's extent is a number or a lone symbol.
    Dim length = product(type.shape);
    if (!length.constant()) length = part.program.module.symbols.fresh();
    Value* flat = part.program.add_input(fmt::format("stash {}", stash), {type.dtype, {length}},
                                         bind(INGOT_ROLE_STASH, stash));
    return part.builder(node).reshape(flat, type.shape);
  }

  /// Hands the sizes that `node` has found to every later program.
  void share_symbols(const Node& node, std::size_t place) {
    if (place + 1 == parts_.size()) return;
    Value* sizes = parts_[place].builder(node).dims(node.symbols);
    const std::size_t stash = put(parts_[place], sizes, node);
    for (std::size_t later = place + 1; later < parts_.size(); ++later) {
      Value* taken = take(parts_[later], stash, *sizes, node);
      parts_[later].builder(node).append(ReadDims{}, {taken}).symbols = node.symbols;
    }
  }

  /// A statistic changes with each micro-batch, so only the program that writes it may read it.
  void check_statistics() const {
    const auto has_state = [](const std::vector<ingot_file_binding>& bindings, std::size_t index) {
      return std::ranges::any_of(bindings, [&](const ingot_file_binding& each) {
        return each.role == INGOT_ROLE_STATE && each.index == index;
      });
    };
    for (const Part& part : parts_) {
      for (std::size_t i = 0; i < part.program.inputs.size(); ++i) {
        const auto [role, index] = part.program.inputs[i];
        if (role != INGOT_ROLE_STATE || !has_state(whole_.outputs, index) ||
            has_state(part.program.outputs, index)) {
          continue;
        }
        fail(Code::kUnsupported,
             "the statistic '{}' is anchored or used outside its batch normalisation's stage. Do "
             "without that, or without pipelining",
             part.program.module.input_names[i]);
      }
    }
  }

  const Step& step_;
  const Program& whole_;
  const Graph& graph_;
  const Parts& stages_;
  std::deque<Part> parts_;
  std::unordered_map<const Value*, std::size_t> parameters_;
  std::unordered_map<const Node*, std::size_t> places_;
  std::unordered_map<const Value*, std::size_t> stashes_;
  std::size_t stash_count_ = 0;
  /// The place of the latest node that defines symbols.
  std::size_t floor_ = 0;
};

}  // namespace

std::vector<Program> split(const Step& step, const Parts& stages, std::size_t& stash_count) {
  return Splitter(step, stages).run(stash_count);
}

}  // namespace ingot::passes
