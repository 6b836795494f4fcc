#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

namespace ingot::python {

/// For text that may hold bytes which are not UTF-8, as paths and models' names can.
inline nanobind::str to_str(std::string_view text) {
  PyObject* decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "backslashreplace");
  if (decoded == nullptr) throw nanobind::python_error();
  return nanobind::steal<nanobind::str>(decoded);
}

}  // namespace ingot::python
