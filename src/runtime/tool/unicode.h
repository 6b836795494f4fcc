// Between UTF-8 and the elements of NumPy's unicode arrays.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "runtime/status.h"
#include "runtime/tool/npy.h"

namespace ingot::runtime {

/// A kUnicode array of `texts`, one for each element. A byte that is not UTF-8 becomes U+FFFD.
ingot_status make_unicode_array(std::span<const std::string_view> texts,
                                std::span<const std::int64_t> shape, NpyArray& array);

/// An element of a kUnicode tensor, without the zeros that pad it.
std::u32string_view string_at(const ingot_input& tensor, std::size_t index);

/// As UTF-8 between quotes, with control characters escaped.
Text quoted(std::u32string_view text);

}  // namespace ingot::runtime
