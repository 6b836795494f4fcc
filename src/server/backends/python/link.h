#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>

#include "server/backends/python/frame_reader.h"
#include "server/backends/python/frame_writer.h"
#include "server/backends/python/loans.h"
#include "server/backends/python/open_jobs.h"
#include "server/backends/python/peer.h"
#include "server/backends/python/poller.h"
#include "server/backends/python/queries.h"

namespace ingot::server {

/// The conversation with one worker, from its start to its end, when its requests fail and its
/// process is killed.
///
/// One thread at a time has the turn to listen to the worker. During a batch it is the one in
/// execute(), so a request and its answer change no thread; between batches it is the one in
/// watch(). A time limit of 0 means none.
class Link {
 public:
  /// `context` must outlive it.
  Link(const InstanceContext& context, Peer peer);
  ~Link() { interrupt(); }

  /// The order that start() takes, without `complete` or `args`.
  static Frame start_order(const std::filesystem::path& file);
  /// Call it first. Returns the worker's `config`. Throws the worker's error, why it ended, or what
  /// `check_interruption` throws.
  std::optional<std::string> start(Frame order, std::chrono::milliseconds limit,
                                   const std::function<void()>& check_interruption);
  /// As Backend::execute.
  void execute(std::span<Job> batch, std::chrono::milliseconds limit);
  /// Returns when the link has ended, or on request.
  void watch(const std::stop_token& stop);
  /// Has `finalize` run, and gives the worker time to exit. Not during execute() or watch().
  void finalize(std::chrono::milliseconds limit);
  /// The same for a worker that ends by itself.
  void await_end(std::chrono::milliseconds limit);

  // These are thread-safe.
  /// Ends it before it returns.
  void interrupt();
  [[nodiscard]] bool has_ended() const { return ended_; }
  /// What ended it, or else what the model's `is_ready` says.
  [[nodiscard]] std::string unready_reason() const;

 private:
  // These need the turn.
  /// Waits for something to happen, and deals with it.
  void step(Clock::time_point deadline);
  /// False when the worker will send no more.
  bool receive();
  void handle(Message& message, std::span<const std::byte> payload);
  void end();
  [[nodiscard]] std::string await_cause();

  // These are thread-safe.
  /// Has whoever takes the turn end it. `cause` goes on from "the worker". The first one counts.
  void give_up(std::string cause);
  void set_unready_reason(std::string reason);
  void wake_watcher() const;

  const InstanceContext& context_;
  /// Before the process, so that it is destroyed after.
  const std::shared_ptr<Loans> loans_ = std::make_shared<Loans>();
  const File socket_;
  std::unique_ptr<ProcessGroup> process_;
  /// All that step() waits for.
  Poller events_;
  /// What watch() waits for: `wake_`, and `events_` while no batch runs.
  Poller idle_events_;
  const File wake_;
  FrameWriter orders_;
  /// The worker's end of the reply socket, until it is sent.
  std::optional<File> reply_end_;
  const std::shared_ptr<FrameWriter> replies_;

  std::mutex turn_;
  FrameReader reader_;
  OpenJobs jobs_;
  Queries queries_;
  std::optional<Message> started_;
  /// Whether the worker is meant to end.
  bool parting_ = false;
  std::atomic<bool> ended_ = false;

  mutable std::mutex mutex_;
  std::string cause_;
  std::string unready_reason_;
};

}  // namespace ingot::server
