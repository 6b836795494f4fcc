#include "server/observability/custom_metrics.h"

#include <gmock/gmock.h>

#include <cmath>

#include "ingot/error.h"

namespace ingot::server {
namespace {

using testing::HasSubstr;

#define EXPECT_REFUSED(statement, words) \
  EXPECT_THAT([&] { (void)(statement); }, testing::ThrowsMessage<Error>(HasSubstr(words)))

class ModelsMetrics : public testing::Test {
 protected:
  const MetricFamilySpec counter{"words_total", "Words", MetricKind::kCounter};
  const MetricFamilySpec gauge{"depth", "Depth", MetricKind::kGauge};
  const MetricFamilySpec histogram{"size", "Size", MetricKind::kHistogram};
  CustomMetrics metrics;
};

TEST_F(ModelsMetrics, AreSharedAndReportedWhileHeld) {
  auto first = metrics.series(counter, {{"model", "m"}}, {});
  auto second = metrics.series(counter, {{"model", "m"}, {"empty", ""}}, {});
  first->increment(1);
  second->increment(2);
  first.reset();
  EXPECT_EQ(metrics.text(),
            "# HELP words_total Words\n# TYPE words_total counter\nwords_total{model=\"m\"} 3\n");
  EXPECT_REFUSED(metrics.check({counter.name, "", MetricKind::kGauge}), "in use as a counter");
  second.reset();
  EXPECT_EQ(metrics.text(), "");
  EXPECT_NO_THROW(metrics.check({counter.name, "", MetricKind::kGauge}));
}

TEST_F(ModelsMetrics, MayOutliveTheServer) {
  const auto series = CustomMetrics().series(gauge, {}, {});
  series->set(5);
  series->increment(-7);
  series->increment(1);
  EXPECT_EQ(series->value(), -1);
}

TEST_F(ModelsMetrics, CountABoundInItsBucket) {
  const auto series = metrics.series(histogram, {}, {1, 2, INFINITY});
  for (const double value : {1, 2, 3}) series->observe(value);
  EXPECT_THAT(metrics.text(),
              HasSubstr("size_count 3\nsize_sum 6\nsize_bucket{le=\"1\"} 1\nsize_bucket{le=\"2\"} "
                        "2\nsize_bucket{le=\"+Inf\"} 3\n"));
}

TEST_F(ModelsMetrics, KeepTextAsText) {
  const auto series =
      metrics.series({"m", "a\\b\nforged 1\xff", MetricKind::kGauge}, {{"l", "\"}\\\n\xff"}}, {});
  EXPECT_EQ(metrics.text(), R"(# HELP m a\\b\nforged 1�
# TYPE m gauge
m{l="\"}\\\n�"} 0
)");
}

TEST_F(ModelsMetrics, RefuseWhatWouldSpoilAScrape) {
  for (const char* name : {"", "1st", "a b", "a\nb", "__a", "nv_inference_count", "ingot_x"}) {
    EXPECT_REFUSED(metrics.check({name}), "cannot name a metric");
  }
  for (const char* name : {"", "a:b", "__name__", "a\"b"}) {
    EXPECT_REFUSED(metrics.series(counter, {{name, "v"}}, {}), "cannot name a label");
  }
  EXPECT_REFUSED(metrics.series(histogram, {{"le", "1"}}, {1}), "needs the label 'le'");
  EXPECT_REFUSED(metrics.series(histogram, {}, {1, 1}), "above the one before");
  EXPECT_REFUSED(metrics.series(histogram, {}, {NAN}), "finite");
  EXPECT_REFUSED(metrics.series(gauge, {}, {1}), "only a histogram has buckets");
  EXPECT_EQ(metrics.text(), "");

  const auto sizes = metrics.series(histogram, {}, {1});
  const auto sum = metrics.series({"time_sum"}, {}, {});
  EXPECT_REFUSED(metrics.series(histogram, {}, {2}), "has the buckets [1]");
  EXPECT_REFUSED(metrics.check({"size_count"}), "clashes with 'size'");
  EXPECT_REFUSED(metrics.check({"time", "", MetricKind::kHistogram}), "clashes with 'time_sum'");
}

TEST_F(ModelsMetrics, RefuseWhatDoesNotSuitTheirKind) {
  const auto words = metrics.series(counter, {}, {});
  const auto sizes = metrics.series(histogram, {}, {});
  EXPECT_REFUSED(words->increment(-1), "only rises");
  EXPECT_REFUSED(words->increment(NAN), "only rises");
  EXPECT_REFUSED(words->set(1), "is a counter, which has no 'set'");
  EXPECT_REFUSED(words->observe(1), "has no 'observe'");
  EXPECT_REFUSED(sizes->increment(1), "has no 'increment'");
  EXPECT_REFUSED(sizes->value(), "has no 'value'");
  EXPECT_REFUSED(sizes->observe(NAN), "NaN");
  EXPECT_EQ(words->value(), 0);
}

}  // namespace
}  // namespace ingot::server
