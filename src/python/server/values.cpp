#include "python/server/values.h"

#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/fail.h"
#include "python/numpy_api.h"
#include "python/server/interpreter.h"
#include "python/text.h"

// After NumPy's main header.
#include <numpy/arrayscalars.h>

namespace nb = nanobind;

namespace ingot::python {
namespace {

// The names of the capsules that keep a tensor for an array.
constexpr char kWritableMemory[] = "ingot.writable_tensor";
constexpr char kReadOnlyMemory[] = "ingot.tensor";

Shape shape_of(PyArrayObject* array) {
  return {PyArray_DIMS(array), PyArray_DIMS(array) + PyArray_NDIM(array)};
}

nb::object to_bytes_array(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  nb::object array =
      checked(PyArray_SimpleNew(static_cast<int>(shape.size()), shape.data(), NPY_OBJECT));
  // Each starts as null.
  auto* element = static_cast<PyObject**>(PyArray_DATA(as_array(array)));
  for (const std::string_view text : tensor.elements<std::string_view>()) {
    *element++ = nb::bytes(text.data(), text.size()).release().ptr();
  }
  return array;
}

nb::object to_numeric_array(const Tensor& tensor, const char* memory_name) {
  PyArray_Descr* descriptor = descriptor_of(static_cast<std::int32_t>(tensor.dtype()));
  auto kept = std::make_unique<Tensor>(tensor);
  nb::object owner = checked(PyCapsule_New(kept.get(), memory_name, [](PyObject* capsule) {
    delete static_cast<Tensor*>(PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule)));
  }));
  void* data = kept.release()->data();
  // An empty tensor may have no address, which NumPy would take as a wish for new memory.
  static std::max_align_t nothing;
  Py_INCREF(descriptor);
  nb::object array = checked(PyArray_NewFromDescr(
      &PyArray_Type, descriptor, static_cast<int>(tensor.shape().size()), tensor.shape().data(),
      nullptr, data != nullptr ? data : &nothing, NPY_ARRAY_CARRAY, nullptr));
  if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
  return array;
}

/// Valid while `text` is. Empty if it has a lone surrogate.
std::optional<std::string_view> utf8_of(PyObject* text) {
  Py_ssize_t size = 0;
  if (const char* data = PyUnicode_AsUTF8AndSize(text, &size)) return std::string_view(data, size);
  if (PyErr_ExceptionMatches(PyExc_UnicodeError) == 0) throw nb::python_error();
  PyErr_Clear();
  return {};
}

Tensor to_bytes_tensor(nb::handle value, const char* role, const std::string& name) {
  const nb::object objects = checked(PyArray_FROM_OTF(value.ptr(), NPY_OBJECT, NPY_ARRAY_IN_ARRAY));
  PyArrayObject* array = as_array(objects);
  const std::span elements(static_cast<PyObject**>(PyArray_DATA(array)), PyArray_SIZE(array));
  std::vector<std::string_view> texts;
  texts.reserve(elements.size());
  for (PyObject* element : elements) {
    if (element == nullptr) element = Py_None;
    if (PyBytes_Check(element)) {
      texts.emplace_back(PyBytes_AS_STRING(element), PyBytes_GET_SIZE(element));
    } else if (!PyUnicode_Check(element)) {
      fail(Code::kInvalidArgument,
           "{} '{}': an array of objects must hold bytes or str, but element {} is a {}", role,
           name, texts.size(), Py_TYPE(element)->tp_name);
    } else if (const auto text = utf8_of(element)) {
      texts.push_back(*text);
    } else {
      fail(Code::kInvalidArgument,
           "{} '{}': element {} has a lone surrogate, which UTF-8 cannot hold. Give it as bytes",
           role, name, texts.size());
    }
  }
  return Tensor::of_bytes(shape_of(array), texts);
}

Tensor tensor_of(nb::handle plain, const char* role, const std::string& name,
                 std::shared_ptr<void> owner) {
  PyArrayObject* array = as_array(plain);
  const std::int32_t dtype = dtype_of(array);
  if (dtype == 0) {
    fail(Code::kInvalidArgument, "{} '{}': expected real numbers, bools or text, got {}", role,
         name, dtype_name_of(array).c_str());
  }
  return {static_cast<DType>(dtype), shape_of(array), PyArray_DATA(array), std::move(owner)};
}

server::Parameter to_integer(nb::handle value, std::string_view key) {
  const nb::object integer = checked(PyNumber_Index(value.ptr()));
  if (std::uint64_t natural = 0; nb::try_cast(integer, natural)) return natural;
  if (std::int64_t negative = 0; nb::try_cast(integer, negative)) return negative;
  fail(Code::kInvalidArgument, "parameter '{}' does not fit in 64 bits. Give it as a str", key);
}

server::Parameter to_parameter(nb::handle value, std::string_view key) {
  PyObject* object = value.ptr();
  if (PyBool_Check(object) || PyArray_IsScalar(object, Bool)) return PyObject_IsTrue(object) == 1;
  if (PyLong_Check(object) || PyArray_IsScalar(object, Integer)) return to_integer(value, key);
  if (PyFloat_Check(object) || PyArray_IsScalar(object, Floating)) return nb::cast<double>(value);
  if (!PyUnicode_Check(object)) {
    fail(Code::kInvalidArgument,
         "parameter '{}' must be a bool, an int, a float or a str, not a {}", key,
         Py_TYPE(object)->tp_name);
  }
  if (const auto text = utf8_of(object)) return std::string(*text);
  fail(Code::kInvalidArgument, "parameter '{}' has a lone surrogate, which UTF-8 cannot hold", key);
}

}  // namespace

nb::object to_request_array(const Tensor& tensor, bool writable) {
  nb::object array = tensor.dtype() == DType::kBytes
                         ? to_bytes_array(tensor)
                         : to_numeric_array(tensor, writable ? kWritableMemory : kReadOnlyMemory);
  if (!writable) PyArray_CLEARFLAGS(as_array(array), NPY_ARRAY_WRITEABLE);
  return array;
}

bool is_writable_request_memory(nb::handle base) {
  return PyCapsule_IsValid(base.ptr(), kWritableMemory) != 0;
}

bool holds_text(nb::handle array) {
  // 'T' is NumPy 2's StringDType.
  return std::string_view("OSUT").find(PyArray_DESCR(as_array(array))->kind) !=
         std::string_view::npos;
}

Tensor borrow_array(nb::handle array, const char* role, const std::string& name) {
  return tensor_of(array, role, name, nullptr);
}

Tensor share_array(nb::handle value, const char* role, const std::string& name) {
  release_dropped();
  const nb::object array = to_any_array(value, role, name.c_str());
  // From `value`: on the way from a list to `array`, a text has lost its last NULs.
  if (holds_text(array)) return to_bytes_tensor(value, role, name);
  const nb::object plain = to_plain_array(array, role, name.c_str());
  return tensor_of(plain, role, name, share(plain));
}

nb::dict to_dict(const server::Parameters& parameters) {
  const auto to_object = []<typename T>(const T& value) -> nb::object {
    if constexpr (std::is_same_v<T, std::string>) {
      return to_str(value);
    } else {
      return nb::cast(value);
    }
  };
  nb::dict dict;
  for (const auto& [key, value] : parameters) dict[to_str(key)] = std::visit(to_object, value);
  return dict;
}

server::Parameters to_parameters(nb::handle mapping) {
  server::Parameters parameters;
  if (mapping.is_none()) return parameters;
  if (!nb::hasattr(mapping, "items")) {
    fail(Code::kInvalidArgument, "parameters must be a mapping from names to values, not a {}",
         Py_TYPE(mapping.ptr())->tp_name);
  }
  for (const nb::handle item : checked(PyMapping_Items(mapping.ptr()))) {
    const nb::object name = item[0];
    const auto key = PyUnicode_Check(name.ptr()) ? utf8_of(name.ptr()) : std::nullopt;
    if (!key) {
      fail(Code::kInvalidArgument, "a parameter's name must be a str, not {}",
           nb::repr(name).c_str());
    }
    parameters.emplace(*key, to_parameter(item[1], *key));
  }
  return parameters;
}

}  // namespace ingot::python
