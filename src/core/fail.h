#pragma once

#include <fmt/format.h>

#include <utility>

#include "ingot/error.h"

namespace ingot {

/// Throws an Error with a formatted message.
template <typename... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace ingot
