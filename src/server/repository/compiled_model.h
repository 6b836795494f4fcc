#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "ingot/executable.h"
#include "server/model.h"
#include "server/scheduling/executor.h"

namespace ingot::server {

/// Executable::load from a copy in memory, which no later change to the file can reach.
Executable load_private_copy(const std::filesystem::path& path, const LoadOptions& options);

/// Puts a batcher in front of `executable`. Whatever `policy` allows, requests are joined or split
/// only if the executable's rows are independent. `executor` must outlive the model's requests.
std::shared_ptr<const Model> make_compiled_model(std::string name, const Executable& executable,
                                                 QueuePolicy policy, Executor& executor);

}  // namespace ingot::server
