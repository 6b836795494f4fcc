#pragma once

#include "ingot/error.h"
#include "ingot/runtime.h"

namespace ingot {

/// Turns a failure of the runtime, on this thread, into an Error.
inline void check(ingot_status status) {
  if (status != INGOT_OK) throw Error(static_cast<Code>(status), ingot_error_message());
}

}  // namespace ingot
