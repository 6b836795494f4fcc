// A number or a boolean of a tensor as JSON text, in both directions and without loss.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "ingot/dtype.h"
#include "ingot/tensor.h"

namespace ingot::server {

enum class ElementError : std::uint8_t { kNone, kWrongType, kOutOfRange };

/// Stores the value of a JSON token at `element`. Floats are rounded once, straight to their type,
/// and may be NaN, Infinity or -Infinity.
using ElementParser = ElementError (*)(std::string_view token, std::byte* element);

/// `dtype` must have a JSON form, and not be BYTES.
ElementParser element_parser(DType dtype);

/// Appends `count` elements with commas between them, each in the fewest digits that read back to
/// it. The dtype is as for element_parser().
void append_elements(std::string& json, const Tensor& tensor, std::size_t first, std::size_t count);
void append_real(std::string& json, double value);

}  // namespace ingot::server
