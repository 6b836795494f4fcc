#pragma once

#include <map>

#include "engine/formula.h"
#include "ingot/executable.h"

namespace ingot::server {

/// Tells from an executable's compile report how much a call would gain from company. Thread-safe.
class WorkEstimate {
 public:
  explicit WorkEstimate(const Executable& executable);

  /// As Backend::work_of.
  [[nodiscard]] double operator()(const InputExtents& extents) const;

 private:
  double weight_bytes_ = 0;
  /// Each formula for a kernel's operations, and how many kernels have it.
  std::map<nlohmann::ordered_json, int> kernels_;
};

}  // namespace ingot::server
