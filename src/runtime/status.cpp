#include "runtime/status.h"

#include <algorithm>
#include <cerrno>
#include <cinttypes>
#include <cstdarg>
#include <cstdio>
#include <cstring>

namespace ingot::runtime {
namespace {

thread_local char message[Text::kCapacity];

ingot_status status_of(int error) {
  switch (error) {
    case ENOENT:
    case ENOTDIR:
      return INGOT_NOT_FOUND;
    case EISDIR:
    case ELOOP:
    case ENAMETOOLONG:
      return INGOT_INVALID_ARGUMENT;
    default:
      return INGOT_UNAVAILABLE;
  }
}

}  // namespace

Text& Text::append(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  const int added = std::vsnprintf(text_ + length_, kCapacity - length_, format, arguments);
  va_end(arguments);
  length_ = std::min(length_ + static_cast<std::size_t>(std::max(added, 0)), kCapacity - 1);
  return *this;
}

Text& Text::append_shape(std::int32_t rank, const std::int64_t* dims, const char* const* names) {
  append("[");
  for (std::int32_t axis = 0; axis < rank; ++axis) {
    if (axis > 0) append(", ");
    if (names != nullptr && names[axis][0] != '\0') {
      append("%s", names[axis]);
    } else {
      append("%" PRId64, dims[axis]);
    }
  }
  return append("]");
}

void set_message(const char* format, ...) {
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
}

ingot_status fail_with_errno(const char* action, const char* path) {
  const int error = errno;
  return INGOT_FAIL(status_of(error), "cannot %s '%s': %s", action, path, std::strerror(error));
}

}  // namespace ingot::runtime

const char* ingot_error_message(void) { return ingot::runtime::message; }
