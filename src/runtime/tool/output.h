#pragma once

#include "ingot/runtime.h"

namespace ingot::runtime {

/// An output that owns what the runtime allocates for it.
struct Output : ingot_output {
  ~Output() { ingot_free(data); }

  [[nodiscard]] ingot_input view() const { return {data, byte_size, dtype, rank, dims}; }
};
static_assert(sizeof(Output) == sizeof(ingot_output));

}  // namespace ingot::runtime
