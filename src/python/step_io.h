// Python's arrays and callables as a step's IO. Everything is made and destroyed with the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <exception>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ingot/error.h"
#include "ingot/step_io.h"
#include "python/arrays.h"

namespace ingot::python {

/// Carries a Python exception that must stop a step at once, such as KeyboardInterrupt.
class Interruption : public Error {
 public:
  /// Takes the exception that is being handled.
  Interruption() : Error(Code::kCancelled, "interrupted"), cause_(std::current_exception()) {}

  [[noreturn]] void rethrow_cause() const { std::rethrow_exception(cause_); }

 private:
  std::exception_ptr cause_;
};

/// A step's `poll`: runs Python's signal handlers. Needs no GIL.
void check_signals();

class BoundArrays {
 public:
  /// The keys are strings.
  BoundArrays(const nanobind::dict& inputs, const nanobind::dict& anchors);

  /// Needs no GIL, and is valid while this object is.
  [[nodiscard]] const StepIO& io() const { return io_; }

 private:
  std::vector<ArrayView> arrays_;
  StepIO io_;
};

class BoundCallbacks {
 public:
  /// Borrows the callables.
  BoundCallbacks(nanobind::handle input, nanobind::handle input_complete, nanobind::handle output,
                 nanobind::handle output_complete, bool prefetch);
  BoundCallbacks(const BoundCallbacks&) = delete;
  BoundCallbacks& operator=(const BoundCallbacks&) = delete;

  /// Needs no GIL, and is valid while this object is.
  [[nodiscard]] const StepIOCallback& io() const { return io_; }

 private:
  struct Loan {
    const Tensor* hold(ArrayView lent);

    std::optional<ArrayView> array;
    Tensor tensor;
  };

  const Tensor* accept_input(const std::string& name, nanobind::handle batch,
                             nanobind::handle input_complete);

  std::map<std::string, Loan> inputs_;
  Loan output_;
  StepIOCallback io_;
};

}  // namespace ingot::python
