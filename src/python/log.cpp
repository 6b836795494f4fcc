#include "python/log.h"

#include <cxxabi.h>
#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <string>
#include <system_error>
#include <thread>
#include <utility>

#include "core/log_output.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/text.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

thread_local bool is_direct = false;

/// logging.DEBUG and so on, with one above CRITICAL for kOff.
int python_level(log::Level level) {
  return level == log::Level::kOff ? 60 : 10 * (static_cast<int>(level) + 1);
}

void deliver(log::Level level, std::string_view message) {
  const HeldGil gil;
  try {
    const nb::object emit = nb::module_::import_("ingot._log").attr("emit");
    if (!nb::cast<bool>(emit(python_level(level), to_str(message), log::is_switched_on(level)))) {
      const ReleasedGil released;
      log::write_unredirected(level, message);
    }
  } catch (nb::python_error& error) {
    // Python runs signal handlers wherever it happens to be, but Ctrl-C is for our caller.
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("the ingot logger");
    }
  } catch (const abi::__forced_unwind&) {
    while (true) pause();  // A daemon thread at exit, as in restore_thread.
  }
}

/// The messages that wait for the GIL, and the thread that delivers them. Needs no GIL.
class Backlog {
 public:
  void push(log::Level level, std::string_view text) {
    const std::lock_guard lock(mutex_);
    if (messages_.size() >= kMaxMessages || bytes_ >= kMaxBytes) {
      ++dropped_;
      return;
    }
    if (!started_) {
      try {
        std::thread(&Backlog::run, this).detach();
      } catch (const std::system_error&) {
        return log::write_unredirected(level, text);
      }
      started_ = true;
    }
    messages_.emplace_back(level, text);
    bytes_ += text.size();
    changed_.notify_all();
  }

  /// Waits for the messages so far, unless a handler is stuck.
  void flush() {
    std::unique_lock lock(mutex_);
    const std::uint64_t goal = delivered_ + messages_.size();
    changed_.wait_for(lock, std::chrono::seconds(5), [&] { return delivered_ >= goal; });
  }

  /// Leaves the interpreter alone from now on.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
  }

 private:
  static constexpr std::size_t kMaxMessages = 16384;
  static constexpr std::size_t kMaxBytes = 16 << 20;

  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [&] { return !messages_.empty(); });
      const auto& [level, text] = messages_.front();
      const std::uint64_t dropped = messages_.size() == 1 ? std::exchange(dropped_, 0) : 0;
      const auto write = closed_ ? log::write_unredirected : deliver;
      lock.unlock();
      write(level, text);
      if (dropped > 0) {
        write(log::Level::kWarning,
              fmt::format("{} messages were dropped, as the logger fell behind", dropped));
      }
      lock.lock();
      bytes_ -= text.size();
      messages_.pop_front();
      ++delivered_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable changed_;
  /// The first stays until it is delivered.
  std::deque<std::pair<log::Level, std::string>> messages_;
  std::size_t bytes_ = 0;
  std::uint64_t delivered_ = 0;
  std::uint64_t dropped_ = 0;
  bool started_ = false;
  bool closed_ = false;
};

/// Never destroyed, as other threads may log while the process exits.
Backlog* backlog = nullptr;

void forward(log::Level level, std::string_view message) {
  if (!is_direct) return backlog->push(level, message);
  deliver(level, message);
}

void flush() {
  const ReleasedGil released;
  backlog->flush();
}

}  // namespace

DirectLog::DirectLog() : outer_(std::exchange(is_direct, true)) {}

DirectLog::~DirectLog() { is_direct = outer_; }

void bind_log(nb::module_& module) {
  const auto renew_backlog = [] { backlog = new Backlog; };
  renew_backlog();
  pthread_atfork(nullptr, nullptr, renew_backlog);
  log::redirect(forward);

  module.def("log_level", [] { return python_level(log::level()); });
  module.def("set_log_level", [](int least) {
    const int off = static_cast<int>(log::Level::kOff);
    log::set_default_level(static_cast<log::Level>(std::clamp((least - 1) / 10, 0, off)));
  });
  module.def("flush_log", flush);
  module.def("close_log", [] {
    log::set_default_level(std::max(log::level(), log::Level::kWarning));
    log::redirect(nullptr);
    flush();
    backlog->close();
  });
}

}  // namespace ingot::python
