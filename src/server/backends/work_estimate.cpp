#include "server/backends/work_estimate.h"

namespace ingot::server {
namespace {

using Json = nlohmann::ordered_json;

/// Weights of this size stay in a core's caches between calls.
constexpr double kCachedBytes = 2 << 20;
/// A core does about 15 operations in the time that memory takes to bring it a byte. At a few
/// times that, the fetching is all but hidden.
constexpr double kEnoughOperationsPerByte = 40;

}  // namespace

WorkEstimate::WorkEstimate(const Executable& executable) {
  const Json report = Json::parse(executable.report(), nullptr, /*allow_exceptions=*/false);
  if (!report.is_object()) return;
  weight_bytes_ = report.value("weight_bytes", 0.0);
  if (weight_bytes_ <= kCachedBytes) return;
  // The first files had no formulas.
  const Json::json_pointer operations("/formulas/operations");
  for (const Json& kernel : report.at("kernels")) ++kernels_[kernel.value(operations, Json())];
}

double WorkEstimate::operator()(const InputExtents& extents) const try {
  double operations = 0;
  for (const auto& [formula, count] : kernels_) {
    const std::optional<std::int64_t> each = evaluate_formula(formula, extents);
    if (!each) return 0;
    operations += static_cast<double>(*each) * count;
  }
  return operations > 0 ? operations / (kEnoughOperationsPerByte * weight_bytes_) : 0;
} catch (const std::exception&) {
  // The report is of a later release, which does not keep the model from running.
  return 0;
}

}  // namespace ingot::server
