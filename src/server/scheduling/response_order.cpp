#include "server/scheduling/response_order.h"

#include <list>
#include <mutex>
#include <utility>
#include <vector>

#include "server/scheduling/scheduler_front.h"

namespace ingot::server {
namespace {

bool turns_away(const Response& response) {
  return response.final && response.error &&
         (response.error->code() == Code::kUnavailable ||
          response.error->code() == Code::kCancelled);
}

class ResponseOrder final : public SchedulerFront,
                            public std::enable_shared_from_this<ResponseOrder> {
 public:
  explicit ResponseOrder(std::shared_ptr<Scheduler> scheduler)
      : SchedulerFront(std::move(scheduler)) {}

  void enqueue(Job job) override {
    Request request = job.request();
    std::unique_lock lock(mutex_);
    const auto place = line_.insert(line_.end(), {.job = std::move(job)});
    lock.unlock();
    behind().enqueue(
        {std::move(request), [self = shared_from_this(), place](const Request&, Response response) {
           self->receive(place, std::move(response));
         }});
  }

 private:
  struct Place {
    Job job;
    std::vector<Response> held;
    bool has_responded = false;
  };
  using Line = std::list<Place>;

  void receive(Line::iterator place, Response response) {
    std::unique_lock lock(mutex_);
    const bool at_once = !std::exchange(place->has_responded, true) && turns_away(response);
    place->held.push_back(std::move(response));
    if (at_once) release(place, lock);

    // One thread at a time releases them, its own and whatever arrives meanwhile.
    if (std::exchange(releasing_, true)) return;
    while (!line_.empty() && !line_.front().held.empty()) release(line_.begin(), lock);
    releasing_ = false;
  }

  /// Lets go of the lock meanwhile, since a sink may call the model again.
  void release(Line::iterator place, std::unique_lock<std::mutex>& lock) {
    std::vector<Response> responses = std::exchange(place->held, {});
    Line finished;
    if (responses.back().final) finished.splice(finished.end(), line_, place);
    lock.unlock();
    for (Response& response : responses) place->job.respond(std::move(response));
    finished.clear();
    lock.lock();
  }

  std::mutex mutex_;
  Line line_;
  bool releasing_ = false;
};

}  // namespace

std::shared_ptr<Scheduler> with_ordered_responses(std::shared_ptr<Scheduler> scheduler) {
  return std::make_shared<ResponseOrder>(std::move(scheduler));
}

}  // namespace ingot::server
