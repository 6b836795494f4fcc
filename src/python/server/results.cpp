#include "python/server/results.h"

#include <algorithm>
#include <cstring>
#include <ranges>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "core/fail.h"
#include "python/arrays.h"
#include "python/numpy_api.h"
#include "python/server/interpreter.h"
#include "python/server/values.h"
#include "server/model.h"
#include "server/scheduling/tensor_copy.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// A smaller array is copied at once, which costs less than finding out who else holds it.
bool is_large(nb::handle array) { return PyArray_NBYTES(as_array(array)) >= 32 << 10; }

const char* type_of(nb::handle value) { return Py_TYPE(value.ptr())->tp_name; }

/// What keeps the memory of `object` alive; null if that is the object itself.
PyObject* base_of(PyObject* object) {
  return PyArray_Check(object) ? PyArray_BASE(as_array(object)) : nullptr;
}

PyObject* root_of(PyObject* object) {
  while (PyObject* base = base_of(object)) object = base;
  return object;
}

/// Whether only references that Python counts lead to `object`, and through it to its memory.
bool is_accountable(PyObject* object) {
  if (!PyArray_CheckExact(object)) {
    return is_writable_request_memory(object) ||
           std::strcmp(type_of(object), kResultMemoryType) == 0;
  }
  if (reinterpret_cast<PyArrayObject_fields*>(object)->weakreflist != nullptr) return false;
  return base_of(object) != nullptr || PyArray_CHKFLAGS(as_array(object), NPY_ARRAY_OWNDATA) != 0;
}

nb::object converted(nb::handle array, const TensorSpec& spec, nb::handle convert) {
  if (dtype_of(as_array(array)) == static_cast<std::int32_t>(spec.dtype)) return nb::borrow(array);
  try {
    return call_from_server_thread(convert, array, to_numpy_dtype(spec.dtype));
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError)) throw;
    fail(Code::kInternal, "output '{}': {}", spec.name, nb::str(error.value()).c_str());
  }
}

Tensor copy_for(const server::Request& request, const Tensor& tensor) {
  if (!request.output_memory) return server::own_copy(tensor);
  Tensor copy = request.output_memory->allocate(tensor.dtype(), tensor.shape());
  std::copy_n(tensor.data(), tensor.byte_size(), copy.data());
  return copy;
}

Error blamed_on(const server::Model& model, const char* complaint) {
  return {Code::kInternal,
          fmt::format("model '{}' returned a bad result: {}", model.name, complaint)};
}

}  // namespace

Results::Results(nb::handle list, std::span<const server::Job> jobs,
                 std::span<const TensorSpec> declared, server::OutputCheck check,
                 nb::handle convert)
    : declared_(declared), check_(check), convert_(convert) {
  const server::Model& model = *jobs[0].request().model;
  if (!PyList_Check(list.ptr())) {
    fail(Code::kInternal,
         "model '{}' returned a {}. Return a list with a dict of arrays for each request, or use "
         "@ingot.batch",
         model.name, type_of(list));
  }
  // NumPy may let another thread run, which could change the list.
  const nb::tuple values(list);
  if (values.size() != jobs.size()) {
    fail(Code::kInternal,
         "model '{}' returned a list of {} for {} requests. Return one dict for each request",
         model.name, values.size(), jobs.size());
  }
  entries_.reserve(jobs.size());
  for (std::size_t i = 0; i < jobs.size(); ++i) {
    Entry& entry = entries_.emplace_back();
    try {
      read_entry(values[i], jobs[i].request());
    } catch (const std::exception& error) {
      entry.error = blamed_on(model, error.what());
    }
  }
}

void Results::read_entry(nb::handle value, const server::Request& request) {
  const bool is_dict = PyDict_Check(value.ptr());
  if (request.model->decoupled && (value.is_none() || (is_dict && nb::len(value) == 0))) {
    entries_.back().skipped = true;
    return;
  }
  if (!is_dict) {
    fail(Code::kInternal, "a request's result must be a dict from names to arrays, not a {}",
         type_of(value));
  }
  entries_.back().outputs.reserve(request.outputs.size());
  bool any_declared = false;
  for (const auto [key, array] : nb::borrow<nb::dict>(value)) {
    if (!PyUnicode_Check(key.ptr())) {
      fail(Code::kInternal, "an output's name must be a str, not a {}", type_of(key));
    }
    Py_ssize_t size = 0;
    const char* name = PyUnicode_AsUTF8AndSize(key.ptr(), &size);
    if (name == nullptr) throw nb::python_error();
    std::string text(name, size);
    any_declared |= std::ranges::count(declared_, text, &TensorSpec::name) > 0;
    read_output(std::move(text), nb::borrow(array), request);
  }
  // To drop them all would answer a misspelt name with nothing. A strict check says so later.
  if (check_ == server::OutputCheck::kLenient && !any_declared && nb::len(value) > 0) {
    fail(Code::kInternal, "none of its names, {}, is a declared output: expected '{}'",
         nb::repr(nb::list(value)).c_str(),
         fmt::join(std::views::transform(declared_, &TensorSpec::name), "', '"));
  }
}

void Results::read_output(std::string name, nb::handle value, const server::Request& request) {
  if (!PyArray_Check(value.ptr())) {
    fail(Code::kInternal, "output '{}' is a {}. Make it a NumPy array", name, type_of(value));
  }
  PyArrayObject* array = as_array(value);
  const bool is_text = holds_text(value);
  if (!is_text && dtype_of(array) == 0 && !PyArray_ISFLOAT(array)) {
    fail(Code::kInternal, "output '{}' is {}. Make it real numbers, bools or text", name,
         dtype_name_of(array).c_str());
  }

  const auto spec = std::ranges::find(declared_, name, &TensorSpec::name);
  const auto index = static_cast<std::size_t>(spec - declared_.begin());
  const bool wanted = std::ranges::count(request.outputs, index) > 0;
  nb::object output = nb::borrow(value);
  if (check_ == server::OutputCheck::kLenient) {
    if (!wanted) return;
    if (is_text != (spec->dtype == DType::kBytes)) {
      fail(Code::kInternal, "output '{}' is {}, which cannot be sent as the declared {}", name,
           dtype_name_of(array).c_str(), name_of(spec->dtype));
    }
    if (!is_text) output = converted(value, *spec, convert_);
  }

  std::vector<server::NamedTensor>& outputs = entries_.back().outputs;
  Tensor tensor;
  if (is_text) {
    tensor = share_array(output, "output", name);
  } else {
    output = to_plain_array(output, "output", name.c_str());
    if (!is_large(output) && !request.output_memory) {
      tensor = server::own_copy(borrow_array(output, "output", name));
    } else {
      output = checked(PyArray_EnsureArray(output.release().ptr()));
      tensor = share_array(output, "output", name);
      loans_.push_back({entries_.size() - 1, outputs.size(), output.ptr(), wanted});
    }
  }
  outputs.push_back({std::move(name), std::move(tensor)});
}

void Results::claim() {
  if (loans_.empty()) return;
  // The references that the loans explain: their own, and those of views to their bases.
  std::unordered_map<PyObject*, Py_ssize_t> explained;
  for (const Loan& loan : loans_) {
    PyObject* object = loan.array;
    while (object != nullptr && explained[object]++ == 0) object = base_of(object);
  }
  // Whoever holds one view can reach all of the memory.
  std::unordered_set<PyObject*> reachable_roots;
  for (const Loan& loan : loans_) {
    for (PyObject* object = loan.array; object != nullptr; object = base_of(object)) {
      if (Py_REFCNT(object) != explained[object] || !is_accountable(object)) {
        reachable_roots.insert(root_of(object));
      }
    }
  }
  for (Loan& loan : loans_) {
    if (is_large(loan.array) && !reachable_roots.contains(root_of(loan.array))) {
      loan.needs_copy = false;
    }
  }
}

std::optional<server::Response> Results::take(std::size_t index, const server::Request& request) {
  Entry& entry = entries_[index];
  if (entry.skipped) return {};
  if (entry.error) return server::Response{.error = std::move(entry.error), .final = false};
  try {
    for (const Loan& loan : std::ranges::equal_range(loans_, index, {}, &Loan::entry)) {
      Tensor& tensor = entry.outputs[loan.output].tensor;
      if (loan.needs_copy) tensor = copy_for(request, tensor);
    }
    return server::Response{
        .outputs = server::arrange_outputs(request, declared_, std::move(entry.outputs), check_),
        .final = false};
  } catch (...) {
    return server::Response{.error = server::current_error(), .final = false};
  }
}

}  // namespace ingot::python
