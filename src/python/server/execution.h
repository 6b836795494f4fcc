// One call of a bound function: from a batch of jobs to its requests, and from its results to the
// jobs' answers.
#pragma once

#include <nanobind/nanobind.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "python/server/interpreter.h"
#include "python/server/results.h"
#include "server/backends/backend.h"

namespace ingot::python {

/// What all calls of one function have in common. It may be destroyed on any thread.
struct Signature {
  /// Needs the GIL.
  Signature(const server::BackendSetup& setup, server::OutputCheck check,
            nanobind::object converter);

  std::vector<TensorSpec> outputs;
  server::OutputCheck check;
  bool decoupled;
  /// For Results.
  SharedObject convert;
  /// ingot.Request, and lists of str.
  SharedObject request_type;
  SharedObject input_names;
  SharedObject output_names;
};

/// Adds the class behind Request.is_cancelled().
void bind_cancellation(nanobind::module_& module);

/// Use it from one thread at a time, apart from interrupt(), and end with finish().
class Execution {
 public:
  /// There must be a job.
  Execution(std::shared_ptr<const Signature> signature, std::vector<server::Job> jobs);

  /// Empty after finish().
  [[nodiscard]] std::span<const server::Job> jobs() const { return jobs_; }
  [[nodiscard]] bool streams() const { return signature_->decoupled; }
  /// Whether the function should go on. A call that is not decoupled outlasts its cancellation.
  [[nodiscard]] bool wanted() const;
  /// Whether every request that is still wanted has a reader that is behind.
  [[nodiscard]] bool is_ahead() const;
  /// Makes finish() fail every request that is still open. The first error counts.
  void fail(Error error);

  // These need the GIL.

  [[nodiscard]] nanobind::list requests();
  /// Reads what the function returned or yielded.
  void collect(nanobind::handle results);
  /// Comes between collect() and send() or finish(), once the caller has let go of the results.
  void claim();

  // These must not have the GIL, since a sink may log.

  /// Takes the snapshot of what was collected, and sends it if the model is decoupled.
  void send();
  /// Does that too, and gives each request its final response. Harmless to repeat.
  void finish();
  /// Fails and cancels the requests at once. Thread-safe.
  void interrupt();

 private:
  [[nodiscard]] bool is_open(std::size_t index) const;
  void respond(std::size_t index, server::Response response);
  [[nodiscard]] server::Response ending_of(std::size_t index);

  const std::shared_ptr<const Signature> signature_;
  /// Held to answer the jobs, and to destroy them.
  std::mutex mutex_;
  std::vector<server::Job> jobs_;
  std::atomic<bool> interrupted_ = false;

  struct Progress {
    bool ended = false;
    /// The answer of a model that is not decoupled, until the call ends.
    std::optional<server::Response> answer;
  };
  /// By job.
  std::vector<Progress> progress_;
  std::optional<Results> results_;
  std::optional<Error> error_;
  server::ExecutionTimes times_;
};

}  // namespace ingot::python
