#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "server/backends/python/frame_writer.h"
#include "server/backends/python/loans.h"
#include "server/protocol/call.h"

namespace ingot::server {

/// The calls that one worker has made to models, each under the number of its query. Make it with
/// std::make_shared: a call keeps it until its last answer. Thread-safe.
class NestedCalls : public std::enable_shared_from_this<NestedCalls> {
 public:
  NestedCalls(std::shared_ptr<FrameWriter> replies, std::shared_ptr<Loans> loans)
      : replies_(std::move(replies)), loans_(std::move(loans)) {}

  /// Replies with each answer. Throws if the number is in use.
  void start(std::uint64_t query, Service& service, Call call, const Origin& origin);
  // These two do nothing for a call that has ended.
  void cancel(std::uint64_t query);
  void note_taken(std::uint64_t query, std::uint64_t count);
  void cancel_all();

 private:
  struct Open {
    std::optional<CancellationToken> token;
    /// The size of each reply that the model has yet to read, and their sum.
    std::deque<std::size_t> unread;
    std::size_t backlog = 0;
  };

  void reply(std::uint64_t query, Answer answer);
  /// False if the call has ended. Throws if the model is too far behind.
  bool admit(std::uint64_t query, const Answer& answer);
  /// Cancels the call, and drops its later answers.
  void abandon(std::uint64_t query);

  const std::shared_ptr<FrameWriter> replies_;
  const std::shared_ptr<Loans> loans_;
  std::mutex mutex_;
  std::unordered_map<std::uint64_t, Open> open_;
};

}  // namespace ingot::server
