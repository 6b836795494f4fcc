// The runtime has no exceptions: a function returns a status, and leaves its message with the
// thread.
#pragma once

#include <cstddef>
#include <cstdint>

#include "ingot/runtime.h"

#define INGOT_TRY(expression)                                                     \
  do {                                                                            \
    if (const ingot_status tried = (expression); tried != INGOT_OK) return tried; \
  } while (false)

namespace ingot::runtime {

/// A message under construction. What does not fit is cut off.
class Text {
 public:
  static constexpr std::size_t kCapacity = 2048;

  Text() { text_[0] = '\0'; }

  [[gnu::format(printf, 2, 3)]] Text& append(const char* format, ...);
  /// Such as "[batch, 3, -1]". `names` may be null.
  Text& append_shape(std::int32_t rank, const std::int64_t* dims,
                     const char* const* names = nullptr);

  [[nodiscard]] const char* c_str() const { return text_; }

 private:
  std::size_t length_ = 0;
  char text_[kCapacity];
};

/// Sets this thread's message.
[[gnu::format(printf, 1, 2), gnu::cold]] void set_message(const char* format, ...);

/// Sets the message to "cannot <action> '<path>': <errno's text>", and returns errno's status.
[[gnu::cold]] ingot_status fail_with_errno(const char* action, const char* path);

inline ingot_status out_of_memory() {
  set_message("out of memory");
  return INGOT_UNAVAILABLE;
}

}  // namespace ingot::runtime

/// Sets this thread's message, as printf would, and yields `status`.
#define INGOT_FAIL(status, ...) (::ingot::runtime::set_message(__VA_ARGS__), (status))
