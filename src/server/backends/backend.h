#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// What computes a model's answers.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Answers each job, errors included, computing on at most `threads` threads. It fills in
  /// Response::times, and counts each execution in the model's statistics. A decoupled backend may
  /// move a job away and answer it later. The jobs of a batch of several have_like_rows().
  /// Called from many threads at once. Does not throw.
  virtual void execute(std::span<Job> batch, int threads) = 0;
};

/// What a configuration tells a backend.
struct BackendSetup {
  /// Without its scheduler.
  const Model& model;
  /// As Request::inputs and Request::outputs number them: the model's, then the scheduler's.
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The loader removes those that it acts on, and the rest are warned about.
  std::map<std::string, std::string>& parameters;
  /// The version's.
  std::filesystem::path folder;
};

/// Throws if it cannot serve the model.
using BackendLoader = std::function<std::shared_ptr<Backend>(const BackendSetup&)>;

}  // namespace ingot::server
