#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "server/backends/python/frame.h"
#include "server/backends/python/instance_context.h"
#include "server/backends/python/loans.h"
#include "server/backends/python/message.h"
#include "server/protocol/call.h"

namespace ingot::server {

class Statistics;

/// The requests that one worker has yet to answer. Use it from one thread at a time. The methods
/// that take a message throw if it breaks the protocol.
class OpenJobs {
 public:
  /// Both must outlive it.
  OpenJobs(const InstanceContext& context, Loans& loans) : context_(context), loans_(loans) {}

  /// Takes the jobs, and returns the order to execute them; nothing if it had to fail them instead.
  std::optional<Frame> begin(std::span<Job> jobs);
  /// Whether the last batch has yet to be done.
  [[nodiscard]] bool running() const { return running_ != nullptr; }

  void on_response(Message& response, std::span<const std::byte> payload);
  void on_done(Message& done, std::span<const std::byte> payload);
  void fail_all(const Error& error);

  /// Null if it has ended.
  [[nodiscard]] const Request* find(std::uint64_t key) const;
  /// For a call on behalf of a batch, which may have ended.
  [[nodiscard]] Origin origin(std::uint64_t batch, bool holds) const;

 private:
  struct Batch {
    /// Also the key of its first request. The others' follow.
    std::uint64_t number = 0;
    Origin origin;
    ExecutionTimes times;
    /// Without those of the requests that failed.
    std::int64_t rows = 0;
    /// Null once the execution is counted.
    std::shared_ptr<Statistics> statistics;

    void count(Clock::time_point computed, Clock::time_point end);
  };

  struct Open {
    Job job;
    std::shared_ptr<Batch> batch;
    bool failed = false;
  };

  void write_request(Frame& order, std::uint64_t key, const Request& request);
  /// Nothing if its request has ended.
  std::optional<Response> read_response(Message& message, std::span<const std::byte> payload,
                                        Clock::time_point arrival);
  void answer(std::uint64_t key, Response response);
  void reschedule(std::uint64_t key);

  const InstanceContext& context_;
  Loans& loans_;
  std::map<std::uint64_t, Open> open_;
  std::shared_ptr<Batch> running_;
  std::uint64_t next_key_ = 1;
};

}  // namespace ingot::server
