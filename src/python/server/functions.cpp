#include "python/server/functions.h"

#include <sys/eventfd.h>

#include <algorithm>
#include <condition_variable>
#include <list>
#include <mutex>
#include <stop_token>
#include <system_error>
#include <utility>

#include "core/fail.h"
#include "python/gil.h"
#include "python/server/execution.h"
#include "python/server/interpreter.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// The most calls that one instance's event loop has under way. Further batches stay in the queue.
constexpr std::size_t kMaxCalls = 1024;
/// How long a decoupled instance leaves new batches to others while its event loop is busy.
constexpr std::chrono::milliseconds kPatience(1);

/// ingot._functions.current_call. Never released.
PyObject* current_call = nullptr;

/// The calls that one instance has under way. Thread-safe. Its lock may be taken with the GIL, so
/// nothing that could ask for the GIL happens under it.
class CallList {
 public:
  CallList() : alarm_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
    if (alarm_ < 0) throw std::system_error(errno, std::generic_category(), "eventfd");
  }
  CallList(const CallList&) = delete;
  CallList& operator=(const CallList&) = delete;
  ~CallList() { close(alarm_); }

  /// Readable when a call may no longer be wanted. That is how the event loop hears of it from
  /// threads which must not wait for the GIL.
  [[nodiscard]] int alarm() const { return alarm_; }
  void ring() const { eventfd_write(alarm_, 1); }

  /// False after interrupt().
  bool add(std::shared_ptr<Execution> execution) {
    const std::lock_guard lock(mutex_);
    if (interrupted_) return false;
    latest_has_begun_ = false;
    latest_ = execution.get();
    executions_.push_back(std::move(execution));
    return true;
  }

  void note_beginning(const Execution& execution) {
    const std::lock_guard lock(mutex_);
    if (&execution == latest_) latest_has_begun_ = true;
    changed_.notify_one();
  }

  void remove(const std::shared_ptr<Execution>& execution) {
    const std::lock_guard lock(mutex_);
    if (execution.get() == latest_) latest_has_begun_ = true;
    std::erase(executions_, execution);
    changed_.notify_one();
  }

  [[nodiscard]] bool is_full() const {
    const std::lock_guard lock(mutex_);
    return executions_.size() >= kMaxCalls;
  }

  /// While the event loop is too busy to begin the latest call, requests are better off in the
  /// queue, where they form batches. But streams keep a loop busy for long, and must not starve
  /// those that come after them.
  void wait_for_room(bool streams) {
    std::unique_lock lock(mutex_);
    if (streams) changed_.wait_for(lock, kPatience, [&] { return latest_has_begun_; });
    changed_.wait(lock, [&] {
      return interrupted_ || ((streams || latest_has_begun_) && executions_.size() < kMaxCalls);
    });
  }

  void interrupt() {
    std::unique_lock lock(mutex_);
    interrupted_ = true;
    const std::vector<std::shared_ptr<Execution>> executions = executions_;
    lock.unlock();
    for (const auto& execution : executions) execution->interrupt();
    changed_.notify_one();
    ring();
  }

  [[nodiscard]] bool interrupted() const {
    const std::lock_guard lock(mutex_);
    return interrupted_;
  }

 private:
  const int alarm_;
  mutable std::mutex mutex_;
  /// For the instance's thread.
  std::condition_variable changed_;
  std::vector<std::shared_ptr<Execution>> executions_;
  const Execution* latest_ = nullptr;
  bool latest_has_begun_ = false;
  bool interrupted_ = false;
};

/// An execution as ingot._functions drives it. Everything needs the GIL unless it says otherwise.
class FunctionCall {
 public:
  FunctionCall(std::shared_ptr<Execution> execution, std::shared_ptr<CallList> calls,
               std::shared_ptr<server::Seat> seat)
      : execution_(std::move(execution)),
        calls_(std::move(calls)),
        origin_(origin_of(execution_->jobs())) {
    origin_.seat = std::move(seat);
  }
  FunctionCall(FunctionCall&&) = default;

  [[nodiscard]] Execution& execution() const { return *execution_; }
  [[nodiscard]] const server::Origin& origin() const { return origin_; }

  /// The call goes on after the instance's thread has left it.
  void move_to_loop() {
    // The call that fills the list still holds the instance. If it too calls its own model, it gets
    // the error for a cycle, and so makes room where all might otherwise wait for ever.
    if (!calls_->is_full()) origin_.seat = nullptr;
    if (!execution_->streams()) return;
    for (const server::Job& job : execution_->jobs()) {
      watches_.emplace_back(job.request().cancellation.stop_token(), Ring{calls_.get()});
    }
  }

  void free_seat() { origin_.seat = nullptr; }
  void begin() { calls_->note_beginning(*execution_); }

  void send() {
    release_dropped();
    execution_->claim();
    const ReleasedGil released;
    execution_->send();
  }

  /// Needs answer() next.
  void end() {
    execution_->claim();
    // A task that the function has left running calls models on nobody's behalf.
    origin_ = {};
    watches_.clear();
  }

  /// Must not have the GIL.
  static void answer(const std::shared_ptr<Execution>& execution, CallList& calls) {
    execution->finish();
    calls.remove(execution);
  }

  void finish() {
    end();
    const ReleasedGil released;
    answer(execution_, *calls_);
  }

 private:
  struct Ring {
    const CallList* calls;
    void operator()() const { calls->ring(); }
  };

  std::shared_ptr<Execution> execution_;
  std::shared_ptr<CallList> calls_;
  server::Origin origin_;
  std::list<std::stop_callback<Ring>> watches_;
};

Error exiting_error() { return {Code::kUnavailable, "the Python interpreter is exiting"}; }

class FunctionBackend final : public server::Backend {
 public:
  /// Needs the GIL.
  FunctionBackend(nb::handle instance, const server::BackendSetup& setup, server::OutputCheck check)
      : signature_(std::make_shared<Signature>(setup, check)),
        seat_(setup.hosting->seat),
        runner_(share(instance(calls_->alarm()))) {}

  FunctionBackend(const FunctionBackend&) = delete;
  FunctionBackend& operator=(const FunctionBackend&) = delete;

  ~FunctionBackend() override {
    const bool has_time = !calls_->interrupted();
    calls_->interrupt();
    if (interpreter_has_ended()) return;
    const HeldGil gil;
    try {
      call_from_server_thread(nb::getattr(runner_.get(), "close"), nb::bool_(has_time));
    } catch (nb::python_error& error) {
      error.discard_as_unraisable("stopping a bound function");
    }
    runner_.reset();
    release_dropped();
  }

  void execute(std::span<server::Job> batch, int /*threads*/) override {
    const auto execution = std::make_shared<Execution>(signature_, batch);
    if (!calls_->add(execution)) {
      execution->interrupt();
    } else if (interpreter_has_ended()) {
      execution->fail(exiting_error());
    } else if (run(execution)) {
      return;
    }
    FunctionCall::answer(execution, *calls_);
  }

  void interrupt() override { calls_->interrupt(); }

 private:
  /// Whether the event loop has taken the call over.
  bool run(const std::shared_ptr<Execution>& execution) {
    SharedObject seated;
    {
      const HeldGil gil;
      keep_thread_state();
      release_dropped();
      nb::object object = nb::cast(FunctionCall(execution, calls_, seat_));
      FunctionCall& call = *nb::inst_ptr<FunctionCall>(object);
      if (!start(object, *execution)) {
        call.end();
        return false;
      }
      if (call.origin().seat) seated = share(std::move(object));
    }
    calls_->wait_for_room(signature_->decoupled);
    if (seated && !interpreter_has_ended()) {
      const HeldGil gil;
      nb::inst_ptr<FunctionCall>(seated.get())->free_seat();
    }
    return true;
  }

  bool start(nb::handle call, Execution& execution) const {
    try {
      return call_from_server_thread(runner_.get(), call).is(Py_True);
    } catch (const nb::python_error& error) {
      execution.fail(Error(Code::kInternal, error.what()));
      return false;
    }
  }

  const std::shared_ptr<const Signature> signature_;
  const std::shared_ptr<server::Seat> seat_;
  const std::shared_ptr<CallList> calls_ = std::make_shared<CallList>();
  /// An ingot._functions.Runner.
  SharedObject runner_;
};

Code code_named(std::string_view name) {
  for (const Code code : {Code::kInvalidArgument, Code::kNotFound, Code::kUnsupported,
                          Code::kUnavailable, Code::kCancelled}) {
    if (name_of(code) == name) return code;
  }
  return Code::kInternal;
}

}  // namespace

void bind_functions(nb::module_& module) {
  current_call =
      nb::getattr(nb::module_::import_("ingot._functions"), "current_call").release().ptr();
  bind_cancellation(module);
  nb::class_<FunctionCall>(module, "_FunctionCall")
      .def_prop_ro("wanted", [](const FunctionCall& call) { return call.execution().wanted(); })
      .def("requests", [](const FunctionCall& call) { return call.execution().requests(); })
      .def(
          "collect",
          [](const FunctionCall& call, nb::handle results) { call.execution().collect(results); },
          nb::arg().none())
      .def("fail",
           [](const FunctionCall& call, const nb::bytes& message, const char* code) {
             call.execution().fail(Error(code_named(code), {message.c_str(), message.size()}));
           })
      .def("move_to_loop", &FunctionCall::move_to_loop)
      .def("begin", &FunctionCall::begin)
      .def("send", &FunctionCall::send)
      .def("finish", &FunctionCall::finish);
}

server::BackendLoader function_loader(nb::list instances, bool strict) {
  const auto check = strict ? server::OutputCheck::kStrict : server::OutputCheck::kLenient;
  return [instances = share(std::move(instances)),
          check](const server::BackendSetup& setup) -> std::shared_ptr<server::Backend> {
    if (interpreter_has_ended()) throw exiting_error();
    const HeldGil gil;
    try {
      const nb::object instance = nb::handle(instances.get())[setup.hosting->index];
      return std::make_shared<FunctionBackend>(instance, setup, check);
    } catch (const nb::python_error& error) {
      fail(Code::kInternal, "{}", error.what());
    }
  };
}

server::Origin current_origin() {
  PyObject* value = nullptr;
  if (PyContextVar_Get(current_call, nullptr, &value) != 0) throw nb::python_error();
  if (value == nullptr) return {};
  return nb::cast<const FunctionCall&>(nb::steal(value)).origin();
}

}  // namespace ingot::python
