#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>

#include "runtime/status.h"

namespace ingot::runtime {

/// Copies a caller's options, which may be null or come from another release's header, over the
/// zeroed `options`.
template <typename Options>
ingot_status read_options(const Options* given, Options& options) {
  if (given == nullptr) return INGOT_OK;
  if (given->size == sizeof(Options)) [[likely]] {
    options = *given;
  } else {
    if (given->size < sizeof given->size) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "options: set `size` to the size of the struct");
    }
    const auto* bytes = reinterpret_cast<const char*>(given);
    const std::size_t known = std::min(given->size, sizeof(Options));
    if (std::any_of(bytes + known, bytes + given->size, [](char byte) { return byte != 0; })) {
      return INGOT_FAIL(INGOT_UNSUPPORTED, "options: one is set that is newer than this runtime");
    }
    std::memcpy(&options, given, known);
  }
  if constexpr (requires { options.threads; }) {
    if (options.threads < 0) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "threads: expected a positive number, got %ld",
                        static_cast<long>(options.threads));
    }
  }
  return INGOT_OK;
}

}  // namespace ingot::runtime
