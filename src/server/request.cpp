#include "server/request.h"

#include <new>

#include "server/model.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

void infer(Request request, ResponseSink sink) {
  // The job may be finished, and its pin on the model gone, before enqueue() returns.
  const std::shared_ptr<Scheduler> scheduler = request.model->scheduler;
  scheduler->enqueue(Job(std::move(request), std::move(sink)));
}

Job::~Job() {
  if (sink_) fail(Error(Code::kInternal, "the request was dropped without an answer"));
}

void Job::respond(Response response) {
  if (!sink_) return;
  const bool final = response.final;
  sink_(request_, std::move(response));
  if (final) sink_ = nullptr;
}

std::optional<Error> reason_to_skip(const Request& request, Clock::time_point now) {
  if (request.cancellation.cancelled()) return Error(Code::kCancelled, "the request was cancelled");
  // Triton's words, which clients match.
  if (request.deadline <= now) return Error(Code::kUnavailable, "Request timeout expired");
  return {};
}

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {Code::kUnavailable, "the server is out of memory"};
  } catch (const std::exception& error) {
    return {Code::kInternal, error.what()};
  }
}

}  // namespace ingot::server
