#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "ingot/error.h"
#include "ingot/tensor.h"

namespace ingot::server {

struct Model;

using Clock = std::chrono::steady_clock;

/// Says that nobody waits for an answer any more. Copies share one flag. Thread-safe.
class CancellationToken {
 public:
  void cancel() const { flag_->store(1, std::memory_order_relaxed); }
  [[nodiscard]] bool cancelled() const { return flag_->load(std::memory_order_relaxed) != 0; }
  /// For RunOptions::cancel.
  [[nodiscard]] const std::atomic<std::int32_t>* flag() const { return flag_.get(); }

 private:
  std::shared_ptr<std::atomic<std::int32_t>> flag_ = std::make_shared<std::atomic<std::int32_t>>(0);
};

/// One call of a model, whichever front end it came through. RequestBuilder makes valid ones.
struct Request {
  /// Pins the version, which so outlives its removal from the repository.
  std::shared_ptr<const Model> model;
  std::string id;
  /// In the order of the model's inputs.
  std::vector<Tensor> inputs;
  /// The wanted outputs, as indices into the model's.
  std::vector<std::size_t> outputs;
  /// A request that has not started by then never runs.
  Clock::time_point deadline = Clock::time_point::max();
  CancellationToken cancellation;
};

/// One part of the answer to a request.
struct Response {
  /// In the order of Request::outputs. Empty when there is an error.
  std::vector<Tensor> outputs;
  std::optional<Error> error;
  /// No response follows this one.
  bool final = true;
};

/// Receives a request's responses in order, on any thread. It must neither block nor throw.
using ResponseSink = std::function<void(const Request&, Response)>;

/// Hands `request` to its model's scheduler and returns without waiting. Whatever happens, `sink`
/// gets exactly one final response, perhaps before this returns. Thread-safe.
void infer(Request request, ResponseSink sink);

/// A request and the duty to answer it, as it passes from scheduler to backend. One that is
/// destroyed unanswered answers with an error, so no caller waits for ever.
class Job {
 public:
  Job(Request request, ResponseSink sink) : request_(std::move(request)), sink_(std::move(sink)) {}
  Job(Job&& other) noexcept
      : request_(std::move(other.request_)), sink_(std::exchange(other.sink_, nullptr)) {}
  Job& operator=(Job&&) = delete;
  ~Job();

  [[nodiscard]] const Request& request() const { return request_; }

  /// Does nothing after a final response.
  void respond(Response response);
  void fail(const Error& error) { respond({.error = error}); }

 private:
  Request request_;
  ResponseSink sink_;
};

/// Why the request should no longer start: it was cancelled, or its deadline has passed.
std::optional<Error> reason_to_skip(const Request& request, Clock::time_point now);

/// The exception being handled, as an Error. Call it only inside a catch block.
Error current_error();

}  // namespace ingot::server
