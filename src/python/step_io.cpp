#include "python/step_io.h"

#include <cxxabi.h>
#include <nanobind/stl/string.h>

#include "python/gil.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// Runs the user's Python from a step.
auto with_gil(const auto& action) {
  const HeldGil gil;
  try {
    return action();
  } catch (const nb::python_error& error) {
    if (error.matches(PyExc_Exception)) throw;
    throw Interruption();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();  // A daemon thread at exit, as in restore_thread.
  }
}

}  // namespace

void check_signals() {
  const HeldGil gil;
  try {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  } catch (const nb::python_error&) {
    throw Interruption();
  }
}

BoundArrays::BoundArrays(const nb::dict& inputs, const nb::dict& anchors) {
  arrays_.reserve(inputs.size() + anchors.size());
  for (const auto [key, value] : inputs) {
    const auto name = nb::cast<std::string>(key);
    io_.inputs.emplace(name, arrays_.emplace_back(value, "input", name.c_str(), nullptr).borrow());
  }
  for (const auto [key, value] : anchors) {
    const auto name = nb::cast<std::string>(key);
    arrays_.push_back(ArrayView::writable(value, "anchor", name.c_str()));
    io_.anchors.emplace(name, arrays_.back().borrow());
  }
}

BoundCallbacks::BoundCallbacks(nb::handle input, nb::handle input_complete, nb::handle output,
                               nb::handle output_complete, bool prefetch) {
  io_.prefetch = prefetch;
  io_.input = [this, input, input_complete](const std::string& name, bool early) {
    return with_gil([&] { return accept_input(name, input(name, early), input_complete); });
  };
  io_.input_complete = [this, input_complete](const std::string& name) {
    with_gil([&] {
      inputs_[name].array.reset();
      input_complete(name);
    });
  };
  io_.output = [this, output](const std::string& name) {
    return with_gil([&]() -> const Tensor* {
      const nb::object buffer = output(name);
      if (buffer.is_none()) return nullptr;
      return output_.hold(ArrayView::writable(buffer, "anchor", name.c_str()));
    });
  };
  io_.output_complete = [this, output_complete](const std::string& name) {
    with_gil([&] {
      output_.array.reset();
      output_complete(name);
    });
  };
}

const Tensor* BoundCallbacks::accept_input(const std::string& name, nb::handle batch,
                                           nb::handle input_complete) {
  if (batch.is_none()) return nullptr;
  std::exception_ptr refusal;
  try {
    return inputs_[name].hold(ArrayView(batch, "input", name.c_str(), nullptr));
  } catch (const std::exception&) {
    refusal = std::current_exception();
  }
  // The step never learns of this loan, and so cannot end it.
  input_complete(name);
  std::rethrow_exception(refusal);
}

const Tensor* BoundCallbacks::Loan::hold(ArrayView lent) {
  tensor = array.emplace(std::move(lent)).borrow();
  return &tensor;
}

}  // namespace ingot::python
