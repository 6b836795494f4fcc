#pragma once

#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// The record of one request, which is written once the last owner lets go. Thread-safe.
class Trace {
 public:
  virtual ~Trace() = default;

  /// Notes that `event`, such as "HTTP_RECV_START", took place.
  virtual void mark(std::string_view event, Clock::time_point time) = 0;
  /// The trace of a request that this one makes of another model.
  [[nodiscard]] virtual std::shared_ptr<Trace> child(const Model& model) = 0;

  /// For infer(), to note the request's id and, at the level TENSORS, what goes in and comes out.
  virtual void note_request(const Request&) {}
  virtual void note_response(const Request&, const Response&) {}
};

/// Triton's trace settings by name. Only trace_level has more than one value. In a change, no
/// values means that the setting is cleared.
using TraceSettings = std::map<std::string, std::vector<std::string>>;

/// Chooses the requests to trace. Thread-safe.
class Tracer {
 public:
  /// Throws for a setting that it does not know or a value that it cannot use.
  explicit Tracer(const TraceSettings& settings);
  /// Writes what is unwritten.
  ~Tracer();

  /// Applies all of `changes` or throws, and returns the settings as they then are. An empty
  /// `model` means the global ones. The caller checks that the model exists. Clients call this, so
  /// it refuses trace_file.
  TraceSettings update(std::string_view model, const TraceSettings& changes);

  /// Null for a request that is not to be traced, at almost no cost while tracing is off.
  [[nodiscard]] std::shared_ptr<Trace> sample(const Model& model);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::server
