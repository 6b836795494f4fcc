#include "server/repository/compiled_model.h"

#include <functional>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "engine/file.h"
#include "engine/opener.h"
#include "server/backends/compiled_backend.h"
#include "server/scheduling/dynamic_batcher.h"

namespace ingot::server {

Executable load_private_copy(const std::filesystem::path& path, const LoadOptions& options) {
  // Without O_NONBLOCK, a named pipe would block before it could be refused.
  File original(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(original.status().st_mode)) {
    fail(Code::kInvalidArgument, "'{}' is not a regular file", original.name());
  }
  File copy = File::in_memory(original.name());
  std::vector<std::byte> buffer(1 << 20);
  while (const std::size_t size = original.read(buffer)) copy.write(std::span(buffer).first(size));
  return ExecutableOpener::open(copy, options, /*from_cache=*/true);
}

std::shared_ptr<const Model> make_compiled_model(std::string name, const Executable& executable,
                                                 QueuePolicy policy, Executor& executor) {
  Model model{
      .name = std::move(name), .inputs = executable.inputs(), .outputs = executable.outputs()};
  if (!executable.rows_independent()) {
    policy.max_batch_size = 0;
    model.batching_obstacle = executable.batching_obstacle();
  }
  model.policy = policy;
  model.scheduler = std::make_shared<DynamicBatcher>(
      std::make_unique<CompiledBackend>(std::bind_front(&Executable::run, executable)), policy,
      executor);
  return std::make_shared<const Model>(std::move(model));
}

}  // namespace ingot::server
