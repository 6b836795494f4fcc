// A request's tensors against a model's descriptions of them.
#pragma once

#include <algorithm>
#include <ranges>
#include <span>
#include <string_view>

#include "core/fail.h"
#include "server/model.h"

namespace ingot::server {

/// Where `name` is in `specs`, which are the model's inputs or outputs, as `role` says. Throws.
inline std::size_t index_of(const Model& model, const std::vector<TensorSpec>& specs,
                            std::string_view role, std::string_view name) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  if (found == specs.end()) {
    fail(Code::kInvalidArgument, "model '{}' has no {} '{}': expected one of '{}'", model.name,
         role, name, fmt::join(std::views::transform(specs, &TensorSpec::name), "', '"));
  }
  return found - specs.begin();
}

inline bool fits(std::span<const std::int64_t> shape, std::span<const Extent> declared) {
  return std::ranges::equal(shape, declared, [](std::int64_t size, const Extent& extent) {
    return extent.size == Extent::kFree ? size >= 0 : size == extent.size;
  });
}

}  // namespace ingot::server
