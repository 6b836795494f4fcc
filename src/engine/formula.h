// The sizes in a compile report, as docs/profiling.md describes them.
#pragma once

#include <cstdint>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

namespace ingot {

/// The extent of an axis of the input at an index, if that is known.
using InputExtents =
    std::function<std::optional<std::int64_t>(std::size_t input, std::size_t axis)>;

/// Empty if the size depends on data or on an unknown extent, or overflows. Throws for a formula
/// that is newer than this release.
std::optional<std::int64_t> evaluate_formula(const nlohmann::ordered_json& formula,
                                             const InputExtents& extents);

}  // namespace ingot
