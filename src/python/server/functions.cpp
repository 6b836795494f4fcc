#include "python/server/functions.h"

#include <chrono>
#include <list>
#include <stop_token>
#include <utility>

#include "core/fail.h"
#include "python/gil.h"
#include "python/server/call_list.h"
#include "python/server/execution.h"
#include "python/server/interpreter.h"
#include "server/scheduling/wait_graph.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// How long an instance takes no batch while its event loop is busy. Streams keep a loop busy for
/// long, and must not starve those that come after them.
constexpr std::chrono::milliseconds kPatience(100);
constexpr std::chrono::milliseconds kPatienceWithStreams(1);

/// ingot._functions.current_call. Never released.
PyObject* current_call = nullptr;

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
  [[nodiscard]] bool has_seat() const { return origin_.seat != nullptr; }

  [[nodiscard]] server::Origin origin(bool blocks) const {
    server::Origin origin = origin_;
    if (blocks && calls_->is_on_loop()) origin.waits.push_back(calls_->loop_wait());
    return origin;
  }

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
      : signature_(std::make_shared<Signature>(setup, check, instance.attr("convert"))),
        seat_(setup.hosting->seat),
        calls_(std::make_shared<CallList>(nb::cast<std::size_t>(instance.attr("max_calls")))),
        runner_(share(instance.attr("start")(calls_->alarm()))) {}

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
    std::vector<server::Job> jobs = take_jobs(batch);
    if (jobs.empty()) return;
    const auto execution = std::make_shared<Execution>(signature_, std::move(jobs));
    if (!calls_->add(execution)) {
      execution->interrupt();
    } else if (interpreter_has_ended()) {
      execution->fail(exiting_error());
    } else if (run(execution)) {
      may_use_loop_ = true;
      return;
    }
    may_use_loop_ = false;
    FunctionCall::answer(execution, *calls_);
  }

  void interrupt() override { calls_->interrupt(); }

 private:
  /// Fails those that the event loop would never get to, because it is blocked until they end.
  std::vector<server::Job> take_jobs(std::span<server::Job> batch) const {
    std::vector<server::Job> jobs;
    jobs.reserve(batch.size());
    for (server::Job& job : batch) {
      server::Wait* wait = may_use_loop_ ? job.request().wait.get() : nullptr;
      if (const auto error = wait ? wait_for_thread(*wait, *calls_->loop_wait()) : std::nullopt) {
        job.fail(*error);
      } else {
        jobs.push_back(std::move(job));
      }
    }
    return jobs;
  }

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
      if (call.has_seat()) seated = share(std::move(object));
    }
    calls_->wait_for_room(signature_->decoupled ? kPatienceWithStreams : kPatience);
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
  const std::shared_ptr<CallList> calls_;
  /// An ingot._functions.Runner.
  SharedObject runner_;
  bool may_use_loop_ = true;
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
      .def_prop_ro("is_ahead", [](const FunctionCall& call) { return call.execution().is_ahead(); })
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

server::Origin current_origin(bool blocks) {
  PyObject* value = nullptr;
  if (PyContextVar_Get(current_call, nullptr, &value) != 0) throw nb::python_error();
  if (value == nullptr) return {};
  return nb::cast<const FunctionCall&>(nb::steal(value)).origin(blocks);
}

}  // namespace ingot::python
