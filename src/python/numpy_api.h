// NumPy's C interface, and what arrays.cpp builds on it. Everything needs the GIL, and
// import_numpy() first.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL ingot_numpy_api
#ifndef INGOT_DEFINE_NUMPY_API
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include <cstdint>

namespace ingot::python {

/// The type of the object that owns the memory of an array from take_result().
inline constexpr char kResultMemoryType[] = "ingot._native._Memory";

/// Takes over a new reference, or throws the Python error for a null one.
inline nanobind::object checked(PyObject* object) {
  if (object == nullptr) throw nanobind::python_error();
  return nanobind::steal(object);
}

inline PyArrayObject* as_array(nanobind::handle array) {
  return reinterpret_cast<PyArrayObject*>(array.ptr());
}

/// A borrowed reference, for an ingot_dtype.
PyArray_Descr* descriptor_of(std::int32_t dtype);

/// The ingot_dtype; 0 if there is none.
std::int32_t dtype_of(PyArrayObject* array);

/// Such as ">f4", for messages.
nanobind::str dtype_name_of(PyArrayObject* array);

/// What numpy.asarray gives. `role` and `name` are for messages.
nanobind::object to_any_array(nanobind::handle value, const char* role, const char* name);

/// The same, and copied if it is strided, unaligned or byte-swapped.
nanobind::object to_plain_array(nanobind::handle value, const char* role, const char* name);

}  // namespace ingot::python
