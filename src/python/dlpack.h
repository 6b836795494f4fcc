// Tensors that Python libraries lend each other through DLPack. Everything needs the GIL.
#pragma once

#include <nanobind/nanobind.h>

#include <optional>
#include <string_view>

#include "ingot/tensor.h"

namespace ingot::python {

/// What an `ingot.Tensor` holds. It never changes, and is never of strings.
struct BoundTensor {
  Tensor tensor;
  bool read_only = false;
  /// Whether no work on CUDA's default stream can still be writing it.
  bool complete = false;
};

/// An `ingot.Tensor` that shares the memory.
nanobind::object to_python(Tensor tensor, bool read_only = false);

/// The memory of an `ingot.Tensor`, an object with `__dlpack__` or an unused capsule. Nothing is
/// copied, so it must be contiguous. On a GPU it is ready for what waits for the default stream, as
/// a run and copy() do. Dropping the last copy takes the GIL, on whatever thread. Messages start
/// with `place`.
BoundTensor borrow_dlpack(nanobind::handle value, std::string_view place);
inline Tensor from_dlpack(nanobind::handle value, std::string_view place = "from_dlpack") {
  return borrow_dlpack(value, place).tensor;
}

/// For an argument that may be anything: an `ingot.Tensor` if DLPack is the way to read it, and
/// otherwise what ArrayView takes. Strided memory of the CPU's is copied. Unless `gpu_wanted`, an
/// object whose `__array__` fetches it from a GPU is left to do so.
nanobind::object to_array_or_tensor(nanobind::handle value, const char* role, const char* name,
                                    bool gpu_wanted);

}  // namespace ingot::python
