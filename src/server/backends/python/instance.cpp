#include "server/backends/python/instance.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "core/log.h"
#include "engine/digest.h"
#include "server/model.h"
#include "server/scheduling/sequence_request.h"

namespace ingot::server {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kFirstDelay(100);
/// A worker that lasts this long was no part of a crash loop.
constexpr std::chrono::seconds kStableLife(10);

/// Empty if it cannot be read.
std::string digest_of(const std::filesystem::path& file) {
  try {
    return digest_contents(File(file), /*threads=*/1);
  } catch (const Error&) {
    return {};
  }
}

/// False if it is told to stop.
bool sleep_for(milliseconds time, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, time, [] { return false; });
  return !stop.stop_requested();
}

/// The jobs that can run. The others continue sequences whose state went with an earlier worker.
std::vector<Job> without_lost_sequences(std::span<Job> batch, LiveSequences& sequences) {
  std::vector<Job> kept;
  kept.reserve(batch.size());
  for (Job& job : batch) {
    const Request& request = job.request();
    if (!request.sequence || !request.model->scheduler ||
        sequences.admit(*request.sequence, *request.model->scheduler)) {
      kept.push_back(std::move(job));
      continue;
    }
    job.fail(Error(Code::kInternal,
                   fmt::format("{} cannot run, since the worker that had the sequence's state has "
                               "ended. Start the sequence again",
                               describe_sequence_request(request))));
  }
  return kept;
}

}  // namespace

PythonInstance::PythonInstance(InstanceContext context, WorkerRecipe recipe,
                               const std::function<void()>& check_interruption)
    : context_(std::move(context)),
      recipe_(std::move(recipe)),
      file_digest_(digest_of(recipe_.file)),
      worker_(start_worker(check_interruption)),
      supervisor_([this] { supervise(stop_.get_token()); }) {}

PythonInstance::~PythonInstance() {
  stop_supervising();
  if (const std::shared_ptr<Worker> last = worker()) {
    last->link.finalize(recipe_.options.finalize_timeout);
  }
}

void PythonInstance::execute(std::span<Job> batch, int /*threads*/) {
  const std::shared_ptr<Worker> current = worker();
  if (!current) {
    for (Job& job : batch) job.fail(Error(Code::kUnavailable, context_.about(unready_reason())));
    return;
  }
  std::vector<Job> kept;
  if (current->sequences && batch[0].request().sequence) {
    kept = without_lost_sequences(batch, *current->sequences);
    batch = kept;
  }
  if (!batch.empty()) current->link.execute(batch, recipe_.options.execute_timeout);
}

std::string PythonInstance::unready_reason() const {
  const std::lock_guard lock(mutex_);
  return worker_ ? worker_->link.unready_reason() : absence_;
}

void PythonInstance::interrupt() {
  stop_.request_stop();
  // Before the wait for the supervisor, which may be waiting for the worker to exit; and after it,
  // as it may have had another ready.
  if (const std::shared_ptr<Worker> current = worker()) current->link.interrupt();
  stop_supervising();
  if (const std::shared_ptr<Worker> current = worker()) current->link.interrupt();
}

std::shared_ptr<PythonInstance::Worker> PythonInstance::start_worker(
    const std::function<void()>& check_interruption) {
  auto made = std::make_shared<Worker>(context_, recipe_.reach());
  made->link.start(recipe_.order, recipe_.options.start_timeout, check_interruption);
  return made;
}

void PythonInstance::supervise(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "ingot-python");
  milliseconds delay = kFirstDelay;
  for (std::shared_ptr<Worker> current = worker(); current;) {
    const Clock::time_point start = Clock::now();
    current->link.watch(stop);
    if (stop.stop_requested()) return;

    const std::string cause = current->link.unready_reason();
    publish(nullptr, cause + ", and is being restarted");
    current.reset();
    if (Clock::now() - start >= kStableLife) delay = kFirstDelay;
    current = restart(cause, delay, stop);
  }
}

std::shared_ptr<PythonInstance::Worker> PythonInstance::restart(const std::string& cause,
                                                                milliseconds& delay,
                                                                const std::stop_token& stop) {
  const auto seconds = [&] { return std::chrono::duration<double>(delay).count(); };
  log::error("{}: {}. Restarting it in {} s", context_.label, cause, seconds());
  std::string last_failure;
  while (sleep_for(std::exchange(delay, std::min(2 * delay, recipe_.longest_delay)), stop)) {
    try {
      warn_if_changed();
      std::shared_ptr<Worker> next = start_worker([&] {
        if (stop.stop_requested()) fail(Code::kCancelled, "the model is being unloaded");
      });
      next->sequences.emplace();
      publish(next, {});
      log::info("{}: the worker has restarted", context_.label);
      return next;
    } catch (const std::exception& error) {
      if (stop.stop_requested()) break;
      publish(nullptr, fmt::format("{}, and has failed to restart: {}", cause, error.what()));
      // An absence may last for days.
      const bool is_news = std::exchange(last_failure, error.what()) != error.what();
      if (const auto level = is_news ? log::Level::kError : log::Level::kDebug; log::is_on(level)) {
        log::write(level, fmt::format("{}: the worker failed to restart. Trying again in {} s: {}",
                                      context_.label, seconds(), error.what()));
      }
    }
  }
  return nullptr;
}

void PythonInstance::warn_if_changed() {
  const std::string digest = digest_of(recipe_.file);
  if (std::exchange(file_digest_, digest) == digest) return;
  log::warning(
      "{}: '{}' has changed since it was loaded, and the new worker runs it as it is now. Reload "
      "the model, so that its configuration and other instances agree",
      context_.label, recipe_.file.native());
}

void PythonInstance::stop_supervising() {
  std::call_once(supervision_ended_, [this] {
    stop_.request_stop();
    supervisor_.join();
  });
}

std::shared_ptr<PythonInstance::Worker> PythonInstance::worker() const {
  const std::lock_guard lock(mutex_);
  return worker_;
}

void PythonInstance::publish(std::shared_ptr<Worker> worker, std::string absence) {
  const std::lock_guard lock(mutex_);
  worker_.swap(worker);
  absence_ = std::move(absence);
}

}  // namespace ingot::server
