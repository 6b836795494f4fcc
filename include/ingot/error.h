#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>

#include "ingot/abi.h"

namespace ingot {

enum class Code : std::uint8_t {
  kInvalidArgument = INGOT_INVALID_ARGUMENT,
  kNotFound = INGOT_NOT_FOUND,
  kUnsupported = INGOT_UNSUPPORTED,
  kUnavailable = INGOT_UNAVAILABLE,
  kCancelled = INGOT_CANCELLED,
  kInternal = INGOT_INTERNAL,
};

/// Such as "invalid_argument".
std::string_view name_of(Code code);

/// The one exception that Ingot throws. Its message names the place, the cause and the cure.
class Error : public std::runtime_error {
 public:
  Error(Code code, const std::string& message) : std::runtime_error(message), code_(code) {}

  [[nodiscard]] Code code() const noexcept { return code_; }

 private:
  Code code_;
};

}  // namespace ingot
