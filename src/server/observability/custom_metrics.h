#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

namespace ingot::server {

enum class MetricKind : std::uint8_t { kCounter, kGauge, kHistogram };

struct MetricFamilySpec {
  std::string name;
  std::string description;
  MetricKind kind = MetricKind::kCounter;
};

/// One labelled series. Thread-safe. A method that does not suit its kind throws, and so does a
/// counter that would fall.
class CustomMetric {
 public:
  virtual ~CustomMetric() = default;

  virtual void increment(double amount) = 0;
  virtual void set(double value) = 0;
  virtual void observe(double value) = 0;
  [[nodiscard]] virtual double value() const = 0;
};

/// The metrics that models define. Thread-safe.
class CustomMetrics {
 public:
  CustomMetrics();
  ~CustomMetrics();

  /// Throws for a name that is invalid, the server's own, or in use with another kind.
  void check(const MetricFamilySpec& family) const;
  /// All who ask for one name and labels share a series, which is reported while any holds it. It
  /// may outlive this object. Throws as check() does, and for bad labels or buckets.
  [[nodiscard]] std::shared_ptr<CustomMetric> series(
      const MetricFamilySpec& family, const std::map<std::string, std::string>& labels,
      const std::vector<double>& buckets);

  /// In Prometheus's text format.
  [[nodiscard]] std::string text() const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace ingot::server
