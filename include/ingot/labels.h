#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

namespace ingot {

/// A classifier's classes, in order.
using Labels = std::variant<std::vector<std::int64_t>, std::vector<std::string>>;

}  // namespace ingot
