// Models that are not compiled, and run on their own framework in Python workers.
#pragma once

#include <cstdint>
#include <string>

#include "server/config/complete.h"
#include "server/repository/hosted_model.h"

namespace ingot::server {

struct Fallback {
  /// As in Model.
  std::string platform;
  std::string summary;
  /// A hosted one, to be used while the LoadContext lasts.
  BackendLoader load_backend;
};

// Both note the fallback in `config` and in the log, and throw if the options forbid it.

/// Completes `config` from the model, which a worker reads, and throws if they disagree. Whatever
/// is thrown about the model has the compiler's reason too.
Fallback fall_back_to_onnx_runtime(const RefusedModel& model, std::int64_t version,
                                   const HostedFiles& files, const Completion& completion,
                                   const LoadContext& context, Config& config);

/// For a TorchScript file, which does not tell its tensors.
Fallback fall_back_to_pytorch(std::int64_t version, const LoadContext& context, Config& config);

}  // namespace ingot::server
