// The text after a flag, as a value. A mistake is an Error that says what was expected.
#pragma once

#include <cstdint>
#include <string_view>

#include "ingot/tensor.h"

namespace ingot::cli {

std::int64_t parse_integer(std::string_view text);
/// Such as "1,3,-1,-1"; empty for a scalar.
Shape parse_shape(std::string_view text);
/// A scalar such as "0", "0.5" or "true", a vector such as "1,2,3", or the path of an .npy file.
Tensor parse_constant(std::string_view text);

}  // namespace ingot::cli
