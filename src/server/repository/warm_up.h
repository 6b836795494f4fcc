#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "ingot/compile.h"
#include "server/backends/backend.h"
#include "server/config/config.h"
#include "server/model.h"

namespace ingot::server {

struct WarmUp {
  const Config& config;
  const std::filesystem::path& model_folder;
  const Model& model;
  /// Whether the model's requests are ever joined.
  bool joins = false;
  /// For its threads, and its `progress`, which stops the warm-up by throwing.
  const CompileSettings& settings;
  /// For Request::wait.
  std::shared_ptr<Wait> wait;
};

/// Runs each sample of `model_warmup` on `backend`, on the caller's thread and past the scheduler,
/// the cache and the statistics. Throws if one fails.
void warm_up(Backend& backend, const WarmUp& plan);

}  // namespace ingot::server
