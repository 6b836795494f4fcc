#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "embedded/embedded_server.h"

namespace ingot {

/// A call by the program, and the answers that it has not taken yet. Thread-safe.
class AnswerQueue {
 public:
  /// Starts the call. `arrived` is called after each answer, on any thread, and must neither block
  /// nor throw. A stream ends with an error once the server's backlog of answers is waiting.
  AnswerQueue(EmbeddedServer& server, server::Call call, const server::Origin& origin,
              std::function<void()> arrived = nullptr);
  AnswerQueue(const AnswerQueue&) = delete;
  AnswerQueue& operator=(const AnswerQueue&) = delete;
  ~AnswerQueue() { cancel(); }

  /// Whether take() would return at once.
  [[nodiscard]] bool wait_for(std::chrono::milliseconds time) const;

  /// The next answer's outputs, which nothing else can read or write; nothing after the last.
  /// Throws an answer's error.
  std::optional<std::vector<server::NamedTensor>> take();

  /// Drops what has not been taken, so that take() finds nothing more.
  void cancel();

 private:
  struct Inbox;
  class Memory;

  std::shared_ptr<Inbox> inbox_;
  /// Null for a stream.
  std::shared_ptr<Memory> memory_;
};

}  // namespace ingot
