// What a bound function returns, as tensors that the function can no longer change.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <span>
#include <vector>

#include "server/backends/named_outputs.h"
#include "server/request.h"

namespace ingot::python {

/// One list of results. It is made with the GIL, then claimed with the GIL once the caller has let
/// go of the list, and then taken apart without. It may be destroyed on any thread.
class Results {
 public:
  /// `declared` is as BackendSetup::outputs, and must outlive this. Throws if `list` is no list
  /// with an entry for each job. What is wrong with an entry is an error for its request alone.
  /// `convert` is one of ingot._conversion's functions.
  Results(nanobind::handle list, std::span<const server::Job> jobs,
          std::span<const TensorSpec> declared, server::OutputCheck check,
          nanobind::handle convert);

  /// Finds the large arrays that nothing else can reach, which then need no copy.
  void claim();

  /// For the request at `index`, whose arrays may be written to again once this returns. It is not
  /// marked final, and is empty if a decoupled model has nothing for the request.
  std::optional<server::Response> take(std::size_t index, const server::Request& request);

 private:
  struct Entry {
    bool skipped = false;
    std::vector<server::NamedTensor> outputs;
    std::optional<Error> error;
  };

  /// An output that still lies in an array.
  struct Loan {
    std::size_t entry = 0;
    std::size_t output = 0;
    /// The tensor holds one reference to it.
    PyObject* array = nullptr;
    bool needs_copy = true;
  };

  void read_entry(nanobind::handle value, const server::Request& request);
  void read_output(std::string name, nanobind::handle value, const server::Request& request);

  std::span<const TensorSpec> declared_;
  server::OutputCheck check_;
  nanobind::handle convert_;
  std::vector<Entry> entries_;
  /// In the order of their entries.
  std::vector<Loan> loans_;
};

}  // namespace ingot::python
