#include "server/backends/python/open_jobs.h"

#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "server/backends/named_outputs.h"
#include "server/model.h"
#include "server/observability/statistics.h"

namespace ingot::server {

void OpenJobs::Batch::count(Clock::time_point computed, Clock::time_point end) {
  if (!statistics || rows == 0) return;
  times.computed = computed;
  times.end = end;
  std::exchange(statistics, nullptr)->count_execution(rows, times);
}

std::optional<Frame> OpenJobs::begin(std::span<Job> jobs) {
  const Clock::time_point start = Clock::now();
  Frame order("execute");
  try {
    auto batch = std::make_shared<Batch>(Batch{.number = next_key_,
                                               .origin = origin_of(jobs),
                                               .times = {.start = start},
                                               .statistics = jobs[0].request().model->statistics});
    // The log's settings may change while a worker runs.
    if (log::is_on(log::Level::kDebug)) order.value("verbose", true);
    order.number("batch", batch->number).begin_array("requests");
    for (std::size_t i = 0; i < jobs.size(); ++i) {
      write_request(order, batch->number + i, jobs[i].request());
      batch->rows += rows_of(jobs[i].request());
    }
    order.end_array();
    batch->times.inputs_ready = Clock::now();
    running_ = std::move(batch);
  } catch (...) {
    loans_.revoke(order);
    for (Job& job : jobs) job.fail(current_error());
    return {};
  }
  for (Job& job : jobs)
    open_.emplace_hint(open_.end(), next_key_++, Open{std::move(job), running_});
  return order;
}

void OpenJobs::on_response(Message& response, std::span<const std::byte> payload) {
  std::optional<Response> read = read_response(response, payload, Clock::now());
  if (!read) return;
  if (read->final && !read->error) {
    open_.at(response.key).batch->count(read->times.computed, read->times.end);
  }
  answer(response.key, std::move(*read));
}

void OpenJobs::on_done(Message& done, std::span<const std::byte> payload) {
  if (!running_) fail(Code::kInternal, "no batch is running, so none can be done");
  const Clock::time_point computed = Clock::now();
  std::vector<std::optional<Response>> responses;
  responses.reserve(done.responses.size());
  for (Message& response : done.responses) {
    responses.push_back(read_response(response, payload, computed));
  }
  std::exchange(running_, nullptr)->count(computed, Clock::now());
  for (std::size_t i = 0; i < responses.size(); ++i) {
    if (responses[i]) answer(done.responses[i].key, std::move(*responses[i]));
  }
  for (const std::uint64_t key : done.rescheduled) reschedule(key);
}

void OpenJobs::fail_all(const Error& error) {
  running_ = nullptr;
  const Clock::time_point now = Clock::now();
  for (auto& [key, open] : std::exchange(open_, {})) {
    const ExecutionTimes& times = open.batch->times;
    open.job.respond({.error = error, .times = {times.start, times.inputs_ready, now, now}});
  }
}

const Request* OpenJobs::find(std::uint64_t key) const {
  const auto open = open_.find(key);
  return open == open_.end() ? nullptr : &open->second.job.request();
}

Origin OpenJobs::origin(std::uint64_t batch, bool holds) const {
  if (running_ && running_->number == batch) {
    Origin origin = running_->origin;
    if (holds) origin.seat = context_.seat;
    return origin;
  }
  const auto open = open_.lower_bound(batch);
  if (open == open_.end() || open->second.batch->number != batch) return {};
  return open->second.batch->origin;
}

void OpenJobs::write_request(Frame& order, std::uint64_t key, const Request& request) {
  order.begin_object().number("key", key);
  if (!request.id.empty()) order.text("id", request.id);
  order.begin_array("inputs");
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (request.inputs[i]) loans_.put_copy(order, context_.inputs.at(i).name, *request.inputs[i]);
  }
  order.end_array().begin_array("outputs");
  for (const std::size_t index : request.outputs) order.text({}, context_.outputs.at(index).name);
  order.end_array().parameters(request.parameters);
  if (const auto& step = request.sequence) {
    std::visit([&](const auto& id) { order.value("correlation_id", id); }, step->id);
    order.number("flags", (step->start ? 1 : 0) | (step->end ? 2 : 0));
  }
  if (request.priority > 0) order.number("priority", request.priority);
  if (request.timeout.count() > 0) order.number("timeout", request.timeout.count());
  order.end_object();
}

std::optional<Response> OpenJobs::read_response(Message& message,
                                                std::span<const std::byte> payload,
                                                Clock::time_point arrival) {
  std::vector<NamedTensor> outputs = loans_.take(std::move(message.outputs), payload);
  if (message.key == 0 || message.key >= next_key_) {
    fail(Code::kInternal, "no request has had the key {}", message.key);
  }
  const auto found = open_.find(message.key);
  if (found == open_.end()) return {};
  Open& open = found->second;
  const Request& request = open.job.request();

  const bool decoupled = request.model->decoupled;
  Response response{.error = std::move(message.error),
                    .final = message.final || !decoupled,
                    .parameters = std::move(message.parameters)};
  try {
    if (!response.error && (!decoupled || !outputs.empty())) {
      response.outputs =
          arrange_outputs(request, context_.outputs, std::move(outputs), OutputCheck::kLenient);
    }
  } catch (...) {
    response.error = current_error();
  }
  Batch& batch = *open.batch;
  if (response.error && !std::exchange(open.failed, true)) batch.rows -= rows_of(request);
  response.times = {batch.times.start, batch.times.inputs_ready, arrival, Clock::now()};
  return response;
}

void OpenJobs::answer(std::uint64_t key, Response response) {
  const auto open = open_.find(key);
  if (open == open_.end()) return;
  const bool final = response.final;
  open->second.job.respond(std::move(response));
  if (final) open_.erase(open);
}

void OpenJobs::reschedule(std::uint64_t key) {
  auto open = open_.extract(key);
  if (open.empty()) return;
  Job& job = open.mapped().job;
  if (context_.reschedule) return context_.reschedule(std::move(job));
  job.fail(Error(Code::kInvalidArgument,
                 fmt::format("model '{}' asks for a request to be rescheduled. For that, add "
                             "`sequence_batching {{ iterative_sequence: true }}` to its "
                             "configuration",
                             job.request().model->name)));
}

}  // namespace ingot::server
