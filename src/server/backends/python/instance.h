#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <thread>

#include "server/backends/backend.h"
#include "server/backends/python/instance_context.h"
#include "server/backends/python/link.h"
#include "server/backends/python/live_sequences.h"
#include "server/backends/python/options.h"

namespace ingot::server {

/// All that it takes to start one of an instance's workers.
struct WorkerRecipe {
  std::function<Peer()> reach;
  /// For Link::start.
  Frame order;
  /// The file that the worker reads; empty if it reads none.
  std::filesystem::path file;
  PythonOptions options;
  /// The longest wait between two attempts.
  std::chrono::milliseconds longest_delay{};
};

/// One instance of a Python model: a worker, and a thread that replaces it whenever it ends.
class PythonInstance final : public Backend {
 public:
  /// Starts the first worker on this thread, and throws if that fails.
  PythonInstance(InstanceContext context, WorkerRecipe recipe,
                 const std::function<void()>& check_interruption);
  ~PythonInstance() override;

  void execute(std::span<Job> batch, int threads) override;
  [[nodiscard]] std::string unready_reason() const override;
  void interrupt() override;

 private:
  struct Worker {
    Worker(const InstanceContext& context, Peer peer) : link(context, std::move(peer)) {}

    Link link;
    /// Nothing for the first worker, which has seen every sequence start. Only for execute().
    std::optional<LiveSequences> sequences;
  };

  std::shared_ptr<Worker> start_worker(const std::function<void()>& check_interruption);
  void supervise(const std::stop_token& stop);
  /// Null if it is told to stop first. It doubles `delay` with each attempt.
  std::shared_ptr<Worker> restart(const std::string& cause, std::chrono::milliseconds& delay,
                                  const std::stop_token& stop);
  void warn_if_changed();
  void stop_supervising();

  [[nodiscard]] std::shared_ptr<Worker> worker() const;
  void publish(std::shared_ptr<Worker> worker, std::string absence);

  const InstanceContext context_;
  const WorkerRecipe recipe_;
  std::string file_digest_;

  mutable std::mutex mutex_;
  std::shared_ptr<Worker> worker_;
  /// Why there is none.
  std::string absence_;

  std::once_flag supervision_ended_;
  std::stop_source stop_;
  std::thread supervisor_;
};

}  // namespace ingot::server
