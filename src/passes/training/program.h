#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"
#include "ingot/format.h"

namespace ingot::passes {

/// One function of an executable. Only those of a file that trains have bindings.
struct Program {
  std::string name;
  graph::Module module;
  std::vector<ingot_file_binding> inputs;
  std::vector<ingot_file_binding> outputs;

  graph::Value* add_input(std::string input_name, graph::Type type, ingot_file_binding binding) {
    module.input_names.push_back(std::move(input_name));
    inputs.push_back(binding);
    return module.main.add_parameter(std::move(type));
  }

  void add_output(std::string output_name, graph::Value* value, ingot_file_binding binding) {
    module.output_names.push_back(std::move(output_name));
    outputs.push_back(binding);
    module.main.results.push_back(value);
  }
};

inline ingot_file_binding bind(ingot_role role, std::size_t index = 0) {
  return {static_cast<std::uint32_t>(role), static_cast<std::uint32_t>(index)};
}

}  // namespace ingot::passes
