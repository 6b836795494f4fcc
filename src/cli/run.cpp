#include "cli/commands.h"
#include "cli/inputs.h"
#include "engine/status.h"
#include "engine/tensor_view.h"
#include "runtime/tool/tensor_files.h"
#include "runtime/tool/unicode.h"
#include "runtime/tool/values.h"

namespace ingot::cli {

void run(const Executable& executable, const std::vector<std::string>& inputs,
         const std::string& folder) {
  const std::vector<Tensor> results = executable.run(read_inputs(executable, inputs));
  for (std::size_t i = 0; i < results.size(); ++i) {
    const char* name = executable.outputs()[i].name.c_str();
    ingot_input result = view_of(results[i]);
    runtime::NpyArray strings;
    if (results[i].dtype() == DType::kBytes) {
      check(runtime::make_unicode_array(results[i].elements<std::string_view>(), results[i].shape(),
                                        strings));
      result = strings.view();
    }
    if (!folder.empty()) check(runtime::write_output(folder.c_str(), name, result));
    runtime::print_summary(name, result);
  }
}

}  // namespace ingot::cli
