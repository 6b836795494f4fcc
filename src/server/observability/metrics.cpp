#include "server/observability/metrics.h"

#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <limits>
#include <span>
#include <utility>
#include <vector>

#include "core/utf8.h"
#include "server/observability/statistics.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {
namespace {

using prometheus::ClientMetric;
using Labels = std::vector<ClientMetric::Label>;
using Type = prometheus::MetricType;

/// The families of one scrape. Each appears with its first sample.
class Scrape {
 public:
  void counter(std::string_view name, std::string_view help, Labels labels, std::uint64_t value) {
    add(name, help, Type::Counter, std::move(labels)).counter.value = static_cast<double>(value);
  }

  template <typename T>
  void gauge(std::string_view name, std::string_view help, Labels labels, std::optional<T> value) {
    if (!value) return;
    add(name, help, Type::Gauge, std::move(labels)).gauge.value = static_cast<double>(*value);
  }

  /// `counts` has one more than `bounds`. These and `sum` are divided by `unit`.
  void histogram(std::string_view name, std::string_view help, Labels labels,
                 std::span<const std::uint64_t> bounds, std::span<const std::uint64_t> counts,
                 std::uint64_t sum, double unit) {
    ClientMetric::Histogram& sample = add(name, help, Type::Histogram, std::move(labels)).histogram;
    sample.sample_sum = static_cast<double>(sum) / unit;
    sample.bucket.resize(counts.size());
    for (std::size_t i = 0; i < counts.size(); ++i) {
      sample.sample_count += counts[i];
      sample.bucket[i].cumulative_count = sample.sample_count;
      sample.bucket[i].upper_bound = i < bounds.size() ? static_cast<double>(bounds[i]) / unit
                                                       : std::numeric_limits<double>::infinity();
    }
  }

  [[nodiscard]] std::string text() const {
    return prometheus::TextSerializer().Serialize(families_);
  }

 private:
  ClientMetric& add(std::string_view name, std::string_view help, Type type, Labels labels) {
    auto family = std::ranges::find(families_, name, &prometheus::MetricFamily::name);
    if (family == families_.end()) {
      family = families_.insert(family, {std::string(name), std::string(help), type});
    }
    return family->metric.emplace_back(ClientMetric{.label = std::move(labels)});
  }

  std::vector<prometheus::MetricFamily> families_;
};

void add_counts(Scrape& scrape, const Labels& labels, const ModelFigures& figures) {
  scrape.counter("nv_inference_request_success", "Requests that succeeded", labels,
                 figures.success.count);
  constexpr std::pair<Failure, const char*> kReasons[] = {{Failure::kRejected, "REJECTED"},
                                                          {Failure::kCancelled, "CANCELED"},
                                                          {Failure::kBackend, "BACKEND"},
                                                          {Failure::kOther, "OTHER"}};
  for (const auto& [failure, reason] : kReasons) {
    // In Triton's order, for scripts that match the text.
    scrape.counter("nv_inference_request_failure", "Requests that failed",
                   {labels[0], {"reason", reason}, labels[1]},
                   figures.failures[static_cast<std::size_t>(failure)]);
  }
  scrape.counter("nv_inference_count", "Rows computed for requests that succeeded", labels,
                 figures.inference_count);
  scrape.counter("nv_inference_exec_count", "Batches run", labels, figures.execution_count);
  scrape.counter("nv_cache_num_hits_per_model", "Requests answered from the response cache", labels,
                 figures.cache_hit.count);
  scrape.counter("nv_cache_num_misses_per_model", "Requests that the response cache did not hold",
                 labels, figures.cache_miss.count);
}

void add_durations(Scrape& scrape, const Labels& labels, const ModelFigures& figures) {
  const auto add = [&](std::string_view name, const std::string& activity, const Tally& tally) {
    scrape.counter(name, "Microseconds that requests spent " + activity, labels, tally.ns / 1000);
  };
  add("nv_inference_request_duration_us", "from arrival to answer", figures.success);
  add("nv_inference_queue_duration_us", "waiting to run", figures.queue);
  add("nv_inference_compute_input_duration_us", "on preparing inputs", figures.compute.input);
  add("nv_inference_compute_infer_duration_us", "in the model", figures.compute.infer);
  add("nv_inference_compute_output_duration_us", "on handing out outputs", figures.compute.output);
  add("nv_cache_hit_duration_per_model", "in the response cache on a hit", figures.cache_hit);
  add("nv_cache_miss_duration_per_model", "in the response cache on a miss", figures.cache_miss);
}

void add_batch_sizes(Scrape& scrape, const Labels& labels, const ModelFigures& figures) {
  constexpr std::array<std::uint64_t, 11> kBounds = {1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024};
  std::array<std::uint64_t, kBounds.size() + 1> counts{};
  std::uint64_t sum = 0;
  for (const auto& [size, tallies] : figures.by_batch_size) {
    const auto rows = static_cast<std::uint64_t>(size);
    counts[std::ranges::lower_bound(kBounds, rows) - kBounds.begin()] += tallies.infer.count;
    sum += rows * tallies.infer.count;
  }
  scrape.histogram("ingot_batch_size", "Rows in each batch that ran", labels, kBounds, counts, sum,
                   1);
}

void add_model(Scrape& scrape, const Model& model) {
  // Prometheus drops a whole scrape for one label that is not UTF-8, as a folder's name may be.
  const Labels labels = {{"model", as_utf8(model.name)},
                         {"version", std::to_string(model.version)}};
  const ModelFigures figures = model.statistics->figures();
  const auto add_histogram = [&]<typename H>(std::string_view name, std::string_view help,
                                             const H& times, double ns_in_unit) {
    scrape.histogram(name, help, labels, H::kBounds, times.counts, times.total_ns, ns_in_unit);
  };

  add_counts(scrape, labels, figures);
  add_durations(scrape, labels, figures);
  scrape.gauge("nv_inference_pending_request_count", "Requests that have yet to start", labels,
               std::optional(model.scheduler->waiting()));
  if (model.decoupled) {
    add_histogram("nv_inference_first_response_histogram_ms",
                  "Milliseconds from a request's arrival to its first response",
                  figures.first_response, 1e6);
  }
  add_histogram("ingot_request_duration_seconds",
                "Time from arrival to answer of the requests that succeeded", figures.latency, 1e9);
  add_batch_sizes(scrape, labels, figures);
}

}  // namespace

std::string Metrics::text(const Repository& repository) {
  Scrape scrape;
  for (const std::shared_ptr<const Model>& model : repository.all()) add_model(scrape, *model);

  const MemoryUse memory = memory_use();
  scrape.gauge("nv_cpu_utilization", "Busy share of the machine's cores, from 0 to 1", {},
               cpu_.utilization());
  scrape.gauge("nv_cpu_memory_total_bytes", "The machine's memory", {}, memory.total);
  scrape.gauge("nv_cpu_memory_used_bytes", "The machine's memory in use", {}, memory.used);
  scrape.gauge("process_resident_memory_bytes", "The server's resident memory", {},
               memory.resident);
  return scrape.text() + custom_.text();
}

}  // namespace ingot::server
