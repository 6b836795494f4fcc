#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "engine/step/checks.h"

namespace ingot::step {

/// The running total of a "sum" anchor. Floats add up as float64 and are rounded once; integers
/// wrap around as their dtype does.
class Sum {
 public:
  /// Borrows `spec`, whose dtype is not bool.
  explicit Sum(const TensorSpec& spec) : spec_(&spec) {}

  /// Throws if `shape` is not the first batch's.
  void add(const std::byte* batch, ShapeView shape);
  /// `result` has room for one batch.
  void write(std::byte* result) const;

 private:
  const TensorSpec* spec_;
  std::optional<Shape> shape_;
  std::vector<double> reals_;
  std::vector<std::uint64_t> integers_;
};

}  // namespace ingot::step
