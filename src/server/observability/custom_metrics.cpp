#include "server/observability/custom_metrics.h"

#include <prometheus/check_names.h>
#include <prometheus/counter.h>
#include <prometheus/gauge.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <functional>
#include <limits>
#include <mutex>
#include <string_view>
#include <utility>
#include <variant>

#include "core/fail.h"
#include "core/utf8.h"

namespace ingot::server {
namespace {

using Labels = std::map<std::string, std::string>;
using Meter = std::variant<prometheus::Counter, prometheus::Gauge, prometheus::Histogram>;

struct Series {
  Meter meter;
  std::vector<double> buckets;
  std::size_t holders = 0;
};

struct Family {
  MetricKind kind = MetricKind::kCounter;
  std::string help;
  /// Never empty.
  std::map<Labels, Series> series;
};

using Families = std::map<std::string, Family, std::less<>>;

std::string_view name_of(MetricKind kind) {
  if (kind == MetricKind::kCounter) return "counter";
  return kind == MetricKind::kGauge ? "gauge" : "histogram";
}

prometheus::MetricType type_of(MetricKind kind) {
  using Type = prometheus::MetricType;
  if (kind == MetricKind::kCounter) return Type::Counter;
  return kind == MetricKind::kGauge ? Type::Gauge : Type::Histogram;
}

/// The library escapes the values of labels, but not this.
std::string as_help(std::string_view description) {
  std::string help = as_utf8(description);
  boost::replace_all(help, "\\", "\\\\");
  boost::replace_all(help, "\n", "\\n");
  return help;
}

void check_name(const std::string& name) {
  if (!prometheus::CheckMetricName(name)) {
    fail(Code::kInvalidArgument,
         "'{}' cannot name a metric: use letters, digits, '_' and ':', and begin with neither a "
         "digit nor '__'",
         name);
  }
  for (const std::string_view own :
       {"nv_inference_", "nv_cache_", "nv_cpu_", "ingot_", "process_resident_memory_bytes"}) {
    if (!name.starts_with(own)) continue;
    fail(Code::kInvalidArgument,
         "'{}' cannot name a metric: names that begin with '{}' are the server's own", name, own);
  }
}

/// A histogram's lines have its name and a suffix. Prometheus drops a scrape that uses one twice.
bool is_line_of(std::string_view name, std::string_view family, MetricKind kind) {
  if (kind != MetricKind::kHistogram || !name.starts_with(family)) return false;
  name.remove_prefix(family.size());
  return name == "_bucket" || name == "_count" || name == "_sum";
}

void check_family(const MetricFamilySpec& spec, const Families& families) {
  check_name(spec.name);
  for (const auto& [name, family] : families) {
    if (name == spec.name && family.kind != spec.kind) {
      fail(Code::kInvalidArgument,
           "metric '{}' is in use as a {}, so it cannot be a {}. Choose another name", name,
           name_of(family.kind), name_of(spec.kind));
    }
    if (is_line_of(spec.name, name, family.kind) || is_line_of(name, spec.name, spec.kind)) {
      fail(Code::kInvalidArgument,
           "metric '{}' clashes with '{}', since a histogram also takes the names that end in "
           "_bucket, _count and _sum. Choose another name",
           spec.name, name);
    }
  }
}

/// As Prometheus tells series apart: to it, a label without a value is no label.
Labels checked_labels(const MetricFamilySpec& family, const Labels& given) {
  Labels labels;
  for (const auto& [name, value] : given) {
    if (!prometheus::CheckLabelName(name)) {
      fail(Code::kInvalidArgument,
           "metric '{}': '{}' cannot name a label: use letters, digits and '_', and begin with "
           "neither a digit nor '__'",
           family.name, name);
    }
    if (name == "le" && family.kind == MetricKind::kHistogram) {
      fail(Code::kInvalidArgument,
           "metric '{}': a histogram needs the label 'le' for its buckets. Choose another name",
           family.name);
    }
    if (!value.empty()) labels.emplace(name, as_utf8(value));
  }
  return labels;
}

std::vector<double> checked_buckets(const MetricFamilySpec& family, std::vector<double> buckets) {
  if (!buckets.empty() && family.kind != MetricKind::kHistogram) {
    fail(Code::kInvalidArgument, "metric '{}' is a {}, and only a histogram has buckets",
         family.name, name_of(family.kind));
  }
  // Every histogram has that one.
  if (!buckets.empty() && buckets.back() == std::numeric_limits<double>::infinity()) {
    buckets.pop_back();
  }
  if (!std::ranges::all_of(buckets, [](double bound) { return std::isfinite(bound); }) ||
      std::ranges::adjacent_find(buckets, std::greater_equal()) != buckets.end()) {
    fail(Code::kInvalidArgument,
         "metric '{}': each bucket must be a finite number above the one before, but they are [{}]",
         family.name, fmt::join(buckets, ", "));
  }
  return buckets;
}

}  // namespace

class CustomMetrics::State {
 public:
  class Holder;

  std::mutex mutex;
  Families families;
};

/// Keeps a series in the report. The meters are thread-safe, so using one takes no lock.
class CustomMetrics::State::Holder final : public CustomMetric {
 public:
  /// Needs the lock.
  Holder(std::shared_ptr<State> state, Families::iterator family,
         std::map<Labels, Series>::iterator series)
      : state_(std::move(state)), family_(family), series_(series) {
    ++series_->second.holders;
  }

  ~Holder() override {
    const std::lock_guard lock(state_->mutex);
    if (--series_->second.holders > 0) return;
    family_->second.series.erase(series_);
    if (family_->second.series.empty()) state_->families.erase(family_);
  }

  void increment(double amount) override {
    if (auto* gauge = as<prometheus::Gauge>()) {
      // Increment() ignores an amount below 0.
      return amount < 0 ? gauge->Decrement(-amount) : gauge->Increment(amount);
    }
    auto* counter = as<prometheus::Counter>();
    if (counter == nullptr) refuse("increment", "observe");
    if (amount < 0 || std::isnan(amount)) {
      fail(Code::kInvalidArgument,
           "metric '{}' is a counter, which only rises, but the increment is {}. Use a gauge",
           family_->first, amount);
    }
    counter->Increment(amount);
  }

  void set(double value) override {
    auto* gauge = as<prometheus::Gauge>();
    if (gauge == nullptr) refuse("set", as<prometheus::Counter>() ? "increment" : "observe");
    gauge->Set(value);
  }

  void observe(double value) override {
    auto* histogram = as<prometheus::Histogram>();
    if (histogram == nullptr) refuse("observe", "increment");
    if (std::isnan(value)) {
      fail(Code::kInvalidArgument, "metric '{}' cannot observe NaN, which would spoil its sum",
           family_->first);
    }
    histogram->Observe(value);
  }

  [[nodiscard]] double value() const override {
    if (const auto* gauge = as<prometheus::Gauge>()) return gauge->Value();
    if (const auto* counter = as<prometheus::Counter>()) return counter->Value();
    refuse("value", "the metrics port to read it");
  }

 private:
  template <typename Kind>
  [[nodiscard]] Kind* as() const {
    return std::get_if<Kind>(&series_->second.meter);
  }

  [[noreturn]] void refuse(std::string_view method, std::string_view instead) const {
    fail(Code::kUnsupported, "metric '{}' is a {}, which has no '{}'. Use {}", family_->first,
         name_of(family_->second.kind), method, instead);
  }

  const std::shared_ptr<State> state_;
  const Families::iterator family_;
  const std::map<Labels, Series>::iterator series_;
};

CustomMetrics::CustomMetrics() : state_(std::make_shared<State>()) {}
CustomMetrics::~CustomMetrics() = default;

void CustomMetrics::check(const MetricFamilySpec& family) const {
  const std::lock_guard lock(state_->mutex);
  check_family(family, state_->families);
}

std::shared_ptr<CustomMetric> CustomMetrics::series(const MetricFamilySpec& family,
                                                    const Labels& labels,
                                                    const std::vector<double>& buckets) {
  Labels key = checked_labels(family, labels);
  const std::vector<double> bounds = checked_buckets(family, buckets);
  const std::lock_guard lock(state_->mutex);
  check_family(family, state_->families);
  const auto entry =
      state_->families.try_emplace(family.name, Family{family.kind, as_help(family.description)})
          .first;
  const auto [place, is_new] = entry->second.series.try_emplace(std::move(key));
  Series& series = place->second;
  if (is_new) {
    series.buckets = bounds;
    if (family.kind == MetricKind::kGauge) series.meter.emplace<prometheus::Gauge>();
    if (family.kind == MetricKind::kHistogram) series.meter.emplace<prometheus::Histogram>(bounds);
  } else if (series.buckets != bounds) {
    fail(
        Code::kInvalidArgument,
        "metric '{}' has the buckets [{}] for these labels already. Give the same, or other labels",
        family.name, fmt::join(series.buckets, ", "));
  }
  return std::make_shared<State::Holder>(state_, entry, place);
}

std::string CustomMetrics::text() const {
  std::vector<prometheus::MetricFamily> collected;
  {
    const std::lock_guard lock(state_->mutex);
    collected.reserve(state_->families.size());
    for (const auto& [name, family] : state_->families) {
      collected.push_back({name, family.help, type_of(family.kind)});
      for (const auto& [labels, series] : family.series) {
        prometheus::ClientMetric& sample = collected.back().metric.emplace_back(
            std::visit([](const auto& meter) { return meter.Collect(); }, series.meter));
        sample.label.reserve(labels.size());
        for (const auto& [label, value] : labels) sample.label.push_back({label, value});
      }
    }
  }
  return prometheus::TextSerializer().Serialize(collected);
}

}  // namespace ingot::server
