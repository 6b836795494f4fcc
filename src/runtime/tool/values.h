// Looks at the elements of tensors of any dtype, npy.h's kUnicode included.
#pragma once

#include "ingot/runtime.h"

namespace ingot::runtime {

/// Prints a line to stdout with the name, the type and the first few elements.
void print_summary(const char* name, const ingot_input& tensor);

/// Fails, saying how, unless the two agree. Integers, bools, strings, NaNs and infinities must be
/// equal. Other floats may differ by 1e-4 of the largest expected magnitude, or 1e-2 if they have
/// 16 bits.
ingot_status compare(const char* name, const ingot_input& expected, const ingot_input& actual);

}  // namespace ingot::runtime
