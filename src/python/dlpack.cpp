#include "python/dlpack.h"

#include <nanobind/stl/pair.h>

#include <memory>
#include <vector>

#include "core/fail.h"
#include "python/dlpack_types.h"
#include "python/numpy_api.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ingot::python {
namespace {

using Lent = nb::ndarray<nb::ro>;

std::optional<DlDevice> reported_device(nb::handle value) {
  if (!nb::hasattr(value, "__dlpack_device__")) return std::nullopt;
  try {
    DlDevice device;
    if (nb::try_cast(value.attr("__dlpack_device__")(), device)) return device;
  } catch (const nb::python_error& error) {
    // As for an array that is spread over devices, or one of a type that DLPack lacks.
    if (!error.matches(PyExc_Exception)) throw;
  }
  return std::nullopt;
}

Device usable_device(DlDevice device, std::string_view place) {
  if (const std::optional<Device> known = device_from(device)) return *known;
  if (device.first == nb::device::cuda_managed::value) {
    fail(Code::kInvalidArgument,
         "{}: it lies in CUDA's managed memory, which Ingot does not use. Copy it to a plain "
         "allocation on the GPU",
         place);
  }
  fail(Code::kInvalidArgument,
       "{}: it lies on DLPack's device ({}, {}), which is neither the CPU nor an NVIDIA GPU. Copy "
       "it to one of those",
       place, device.first, device.second);
}

nb::object capsule_of(nb::handle value, Device device, std::string_view place) {
  if (PyCapsule_CheckExact(value.ptr())) return nb::borrow(value);
  if (!nb::hasattr(value, "__dlpack__")) {
    fail(Code::kInvalidArgument, "{}: expected an object with __dlpack__, got a {}", place,
         Py_TYPE(value.ptr())->tp_name);
  }
  const nb::object lend = value.attr("__dlpack__");
  // The producer makes the default stream wait for whichever it computes on.
  nb::dict stream;
  if (device.is_gpu()) stream["stream"] = kDefaultStream;
  try {
    try {
      const auto version = nb::make_tuple(nb::dlpack::major_version, nb::dlpack::minor_version);
      return lend("max_version"_a = version, **stream);
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
    }
    return lend(**stream);  // It predates DLPack 1.0.
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_BufferError) && !error.matches(PyExc_TypeError)) throw;
    fail(Code::kInvalidArgument, "{}: the {} cannot be shared: {}", place,
         Py_TYPE(value.ptr())->tp_name, nb::str(error.value()).c_str());
  }
}

bool is_dense(const Lent& lent) {
  if (lent.size() == 0) return true;
  std::int64_t stride = 1;
  for (std::size_t axis = lent.ndim(); axis-- > 0;) {
    if (lent.shape(axis) != 1 && lent.stride(axis) != stride) return false;
    stride *= lent.shape_ptr()[axis];
  }
  return true;
}

Tensor dense_copy(const Lent& lent, DType dtype, const Shape& shape) {
  // As raw bytes, since NumPy may lack the dtype.
  const auto view = [&](const void* data, const npy_intp* strides) {
    return checked(PyArray_New(&PyArray_Type, static_cast<int>(shape.size()), shape.data(),
                               NPY_VOID, strides, const_cast<void*>(data),
                               static_cast<int>(size_of(dtype)), NPY_ARRAY_WRITEABLE, nullptr));
  };
  std::vector<npy_intp> strides(lent.stride_ptr(), lent.stride_ptr() + lent.ndim());
  for (npy_intp& stride : strides) stride *= static_cast<npy_intp>(size_of(dtype));
  Tensor dense(dtype, shape);
  const nb::object from = view(lent.data(), strides.data());
  const nb::object to = view(dense.data(), nullptr);
  if (PyArray_CopyInto(as_array(to), as_array(from)) != 0) throw nb::python_error();
  return dense;
}

BoundTensor take(nb::handle value, std::optional<DlDevice> reported, std::string_view place,
                 bool may_copy) {
  const Device claimed = reported ? usable_device(*reported, place) : Device();
  const nb::object capsule = capsule_of(value, claimed, place);
  Lent lent;
  nb::ndarray<> writable;
  if (nb::try_cast(capsule, writable, false)) {
    lent = Lent(writable);
  } else if (!nb::try_cast(capsule, lent, false)) {
    fail(Code::kInvalidArgument, "{}: expected a DLPack capsule that has not been used, got {}",
         place, nb::repr(capsule).c_str());
  }

  Device device = usable_device({lent.device_type(), lent.device_id()}, place);
  // PyTorch tells of pinned memory only in __dlpack_device__.
  if (device == Device() && claimed == Device::pinned()) device = claimed;
  const std::optional<DType> dtype = dtype_from(lent.dtype());
  if (!dtype) {
    fail(Code::kInvalidArgument,
         "{}: expected real numbers or bools, got DLPack's type {} of {} bits in {} lanes", place,
         lent.dtype().code, lent.dtype().bits, lent.dtype().lanes);
  }
  Shape shape(lent.shape_ptr(), lent.shape_ptr() + lent.ndim());
  const bool aligned = reinterpret_cast<std::uintptr_t>(lent.data()) % size_of(*dtype) == 0;
  if (byte_size(*dtype, shape) != 0 && !(aligned && is_dense(lent))) {
    if (may_copy && !device.is_gpu()) return {dense_copy(lent, *dtype, shape)};
    if (!aligned) {
      fail(Code::kInvalidArgument, "{}: its address is not aligned to a {}. Pass a copy", place,
           name_of(*dtype));
    }
    fail(Code::kInvalidArgument,
         "{}: it is not contiguous, having the shape [{}] and the strides [{}]. Call "
         ".contiguous() on it, or ascontiguousarray()",
         place, fmt::join(shape, ", "),
         fmt::join(lent.stride_ptr(), lent.stride_ptr() + lent.ndim(), ", "));
  }
  void* data = const_cast<void*>(static_cast<const void*>(lent.data()));
  return {Tensor(*dtype, std::move(shape), data, std::make_shared<Lent>(lent), device),
          !writable.is_valid()};
}

}  // namespace

nb::object to_python(Tensor tensor, bool read_only) {
  if (tensor.dtype() == DType::kBytes) fail(Code::kInternal, "an ingot.Tensor cannot hold strings");
  return nb::cast(BoundTensor{std::move(tensor), read_only});
}

BoundTensor borrow_dlpack(nb::handle value, std::string_view place) {
  if (nb::isinstance<BoundTensor>(value)) return nb::cast<BoundTensor>(value);
  return take(value, reported_device(value), place, false);
}

nb::object to_array_or_tensor(nb::handle value, const char* role, const char* name,
                              bool gpu_wanted) {
  if (PyArray_Check(value.ptr()) || nb::isinstance<BoundTensor>(value) ||
      !nb::hasattr(value, "__dlpack__")) {
    return nb::borrow(value);
  }
  std::optional<DlDevice> reported;
  if (gpu_wanted) reported = reported_device(value);
  const bool in_place = reported && device_from(*reported).value_or(Device()) != Device();
  if (!in_place && nb::hasattr(value, "__array__")) {
    try {
      return to_any_array(value, role, name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
      // As for PyTorch's bfloat16, which DLPack can carry.
    }
  }
  if (!gpu_wanted) reported = reported_device(value);
  return nb::cast(take(value, reported, fmt::format("{} '{}'", role, name), true));
}

}  // namespace ingot::python
