#pragma once

#include <algorithm>

#include "ingot/executable.h"

namespace ingot {

/// How many of the pool's threads a `limit` leaves, where 0 is no limit.
inline int threads_within(int limit) {
  return limit > 0 ? std::min(limit, thread_count()) : thread_count();
}

}  // namespace ingot
