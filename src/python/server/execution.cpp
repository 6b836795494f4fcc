#include "python/server/execution.h"

#include <utility>

#include "core/fail.h"
#include "python/server/values.h"
#include "python/text.h"
#include "server/model.h"
#include "server/observability/statistics.h"
#include "server/protocol/slow_readers.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

using server::Clock;

struct Cancellation {
  server::CancellationToken token;
};

SharedObject names_of(std::span<const TensorSpec> specs) {
  nb::list names;
  for (const TensorSpec& spec : specs) {
    // So they match the names of keyword arguments by identity.
    PyObject* name = to_str(spec.name).release().ptr();
    PyUnicode_InternInPlace(&name);
    names.append(nb::steal(name));
  }
  return share(std::move(names));
}

nb::handle name_at(const SharedObject& names, std::size_t index) {
  return PyList_GET_ITEM(names.get(), index);
}

nb::dict parameters_of(const server::Request& request) {
  if (!request.sequence) return to_dict(request.parameters);
  server::Parameters parameters = request.parameters;
  std::visit([&](const auto& id) { parameters["sequence_id"] = id; }, request.sequence->id);
  parameters["sequence_start"] = request.sequence->start;
  parameters["sequence_end"] = request.sequence->end;
  return to_dict(parameters);
}

nb::object to_python(const server::Request& request, const Signature& signature) {
  nb::dict data;
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (!request.inputs[i]) continue;
    // A scheduler keeps those that it supplies.
    const bool writable = request.owns_inputs && i < request.model->inputs.size();
    data[name_at(signature.input_names, i)] = to_request_array(*request.inputs[i], writable);
  }
  nb::list outputs;
  for (const std::size_t i : request.outputs) outputs.append(name_at(signature.output_names, i));
  return nb::handle(signature.request_type.get())(data, parameters_of(request), nb::none(), outputs,
                                                  to_str(request.id),
                                                  Cancellation{request.cancellation});
}

Error cancelled_error() { return {Code::kCancelled, "the request was cancelled"}; }

}  // namespace

Signature::Signature(const server::BackendSetup& setup, server::OutputCheck output_check,
                     nb::object converter)
    : outputs(setup.outputs),
      check(output_check),
      decoupled(setup.model.decoupled),
      convert(share(std::move(converter))),
      request_type(share(nb::module_::import_("ingot._request").attr("Request"))),
      input_names(names_of(setup.inputs)),
      output_names(names_of(setup.outputs)) {}

void bind_cancellation(nb::module_& module) {
  nb::class_<Cancellation>(module, "_Cancellation")
      .def("__bool__", [](const Cancellation& self) { return self.token.cancelled(); })
      .def("__deepcopy__", [](const Cancellation& self, nb::handle) { return self; })
      .def("__reduce__", [](const Cancellation& self) {
        return nb::make_tuple(nb::handle(&PyBool_Type), nb::make_tuple(self.token.cancelled()));
      });
}

Execution::Execution(std::shared_ptr<const Signature> signature, std::vector<server::Job> jobs)
    : signature_(std::move(signature)), jobs_(std::move(jobs)), progress_(jobs_.size()) {
  times_.start = times_.inputs_ready = Clock::now();
}

bool Execution::wanted() const {
  if (interrupted_ || error_) return false;
  if (!signature_->decoupled) return true;
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    if (is_open(i)) return true;
  }
  return false;
}

bool Execution::is_ahead() const {
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    if (is_open(i) && !reader_is_behind(jobs_[i].request())) return false;
  }
  return wanted();
}

bool Execution::is_open(std::size_t index) const {
  return !progress_[index].ended && !jobs_[index].request().cancellation.cancelled();
}

void Execution::fail(Error error) {
  if (!error_) error_ = std::move(error);
}

nb::list Execution::requests() {
  nb::list requests;
  for (const server::Job& job : jobs_) requests.append(to_python(job.request(), *signature_));
  times_.inputs_ready = Clock::now();
  return requests;
}

void Execution::collect(nb::handle results) {
  if (jobs_.empty() || interrupted_) return;
  try {
    if (!signature_->decoupled) {
      if (progress_[0].answer) {
        ingot::fail(Code::kInternal,
                    "model '{}' yielded twice, but it is not decoupled. Bind it with "
                    "ModelConfig(decoupled=True) to stream",
                    jobs_[0].request().model->name);
      }
      times_.computed = Clock::now();
    }
    results_.emplace(results, jobs_, signature_->outputs, signature_->check,
                     signature_->convert.get());
  } catch (const Error& error) {
    fail(error);
  }
}

void Execution::claim() {
  if (results_) results_->claim();
}

void Execution::send() {
  std::optional<Results> results = std::exchange(results_, std::nullopt);
  if (!results) return;
  for (std::size_t i = 0; i < jobs_.size() && !interrupted_; ++i) {
    const server::Request& request = jobs_[i].request();
    if (!signature_->decoupled) {
      progress_[i].answer = results->take(i, request);
    } else if (progress_[i].ended) {
      continue;
    } else if (request.cancellation.cancelled()) {
      respond(i, {.error = cancelled_error()});
    } else if (std::optional<server::Response> response = results->take(i, request)) {
      response->final = response->error.has_value();
      respond(i, std::move(*response));
    }
  }
}

server::Response Execution::ending_of(std::size_t index) {
  const server::Request& request = jobs_[index].request();
  if (signature_->decoupled && request.cancellation.cancelled()) {
    return {.error = cancelled_error()};
  }
  if (error_) return {.error = error_};
  if (signature_->decoupled) return {};
  if (progress_[index].answer) return std::move(*progress_[index].answer);
  return {.error = Error(Code::kInternal,
                         fmt::format("model '{}' ended without a result. A generator that is not "
                                     "decoupled must yield once",
                                     request.model->name))};
}

void Execution::finish() {
  if (jobs_.empty()) return;
  if (times_.computed == Clock::time_point{}) times_.computed = Clock::now();
  send();
  std::int64_t rows = 0;
  bool succeeded = false;
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    if (progress_[i].ended || progress_[i].answer.emplace(ending_of(i)).error) continue;
    rows += rows_of(jobs_[i].request());
    succeeded = true;
  }
  times_.end = Clock::now();
  if (succeeded && !interrupted_) {
    jobs_[0].request().model->statistics->count_execution(rows, times_);
  }
  for (std::size_t i = 0; i < jobs_.size(); ++i) {
    if (progress_[i].ended) continue;
    server::Response& response = *progress_[i].answer;
    response.final = true;
    response.times = times_;
    respond(i, std::move(response));
  }
  // They may be their model's last owners, so they end outside the lock.
  std::vector<server::Job> answered;
  const std::lock_guard lock(mutex_);
  answered.swap(jobs_);
}

void Execution::interrupt() {
  const std::lock_guard lock(mutex_);
  for (server::Job& job : jobs_) {
    job.fail(Error(Code::kUnavailable, fmt::format("the server stopped before model '{}' answered",
                                                   job.request().model->name)));
    job.request().cancellation.cancel();
  }
  interrupted_ = true;
}

void Execution::respond(std::size_t index, server::Response response) {
  progress_[index].ended = response.final;
  const std::lock_guard lock(mutex_);
  jobs_[index].respond(std::move(response));
}

}  // namespace ingot::python
