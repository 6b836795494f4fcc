#include "embedded/run.h"

#include <condition_variable>
#include <mutex>
#include <utility>

namespace ingot {
namespace {

server::ServerOptions without_addresses(server::ServerOptions options) {
  options.http = options.grpc = options.metrics = std::nullopt;
  return options;
}

}  // namespace

/// Counts the calls that no front end and no model waits for.
struct Run::Calls {
  void count(int change) {
    const std::lock_guard lock(mutex);
    unanswered += change;
    if (unanswered == 0) answered.notify_all();
  }

  std::mutex mutex;
  std::condition_variable answered;
  std::int64_t unanswered = 0;
};

Run::Run(server::ServerOptions options)
    : calls_(std::make_shared<Calls>()), server_(without_addresses(std::move(options))) {}

server::CancellationToken Run::call(server::Call call, const server::Origin& origin,
                                    server::AnswerSink sink) {
  if (is_nested(origin)) {
    return start_call(server_.service(), std::move(call), origin, std::move(sink));
  }
  server::AnswerSink counted = [calls = calls_, sink = std::move(sink)](server::Answer answer) {
    const bool final = answer.final;
    sink(std::move(answer));
    if (final) calls->count(-1);
  };
  calls_->count(1);
  return start_call(server_.service(), std::move(call), program_, std::move(counted));
}

void Run::stop(server::Clock::time_point deadline) {
  server_.stop(deadline);
  {
    std::unique_lock lock(calls_->mutex);
    calls_->answered.wait_until(lock, deadline, [&] { return calls_->unanswered == 0; });
  }
  program_.cancellations.front().cancel();
}

}  // namespace ingot
