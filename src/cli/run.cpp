#include "cli/commands.h"
#include "cli/inputs.h"
#include "engine/status.h"
#include "engine/tensor_view.h"
#include "runtime/tool/tensor_files.h"
#include "runtime/tool/values.h"

namespace ingot::cli {

void run(const Executable& executable, const std::vector<std::string>& inputs,
         const std::string& folder) {
  const std::vector<Tensor> results = executable.run(read_inputs(executable, inputs));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const char* name = executable.outputs()[i].name.c_str();
    if (!folder.empty()) check(runtime::write_output(folder.c_str(), name, view_of(results[i])));
    runtime::print_summary(name, view_of(results[i]));
  }
}

}  // namespace ingot::cli
