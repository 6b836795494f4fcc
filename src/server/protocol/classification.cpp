#include "server/protocol/classification.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string_view>
#include <vector>

#include "core/fail.h"
#include "server/protocol/numbers.h"

namespace ingot::server {
namespace {

/// A result takes up to a hundred times the memory of its score.
constexpr std::uint64_t kMaxResults = 1 << 20;

template <typename T>
std::string describe(T score, std::size_t index, std::span<const std::string> labels) {
  std::string text;
  if constexpr (std::is_floating_point_v<T>) {
    text = fmt::format("{:f}:{}", score, index);
  } else {
    text = fmt::format("{}:{}", score, index);
  }
  if (index < labels.size() && !labels[index].empty()) text.append(":").append(labels[index]);
  return text;
}

/// Puts the indices of the `count` highest scores at the front of `order`.
template <typename T>
void rank(std::span<const T> scores, std::size_t count, std::vector<std::size_t>& order) {
  order.resize(scores.size());
  std::iota(order.begin(), order.end(), 0);
  const auto is_before = [scores](std::size_t a, std::size_t b) {
    if (scores[a] > scores[b]) return true;
    if (scores[a] < scores[b]) return false;
    if (std::isnan(scores[a]) != std::isnan(scores[b])) return std::isnan(scores[b]);
    return a < b;
  };
  std::partial_sort(order.data(), order.data() + count, order.data() + order.size(), is_before);
}

}  // namespace

Tensor classify(const Tensor& scores, bool batched, std::uint64_t count,
                std::span<const std::string> labels) {
  const std::span<const std::int64_t> shape = scores.shape();
  batched = batched && !shape.empty();
  const std::size_t classes = byte_size(DType::kUInt8, shape.subspan(batched ? 1 : 0));
  count = std::min<std::uint64_t>(count, classes);
  if (const std::uint64_t results = count * (batched ? shape[0] : 1); results > kMaxResults) {
    fail(Code::kInvalidArgument,
         "classification would give {} results for one output, and the limit is {}: ask for fewer "
         "classes, or for the output as it is",
         results, kMaxResults);
  }

  std::vector<std::string> texts;
  visit_numbers(scores, [&](auto rest) {
    for (std::vector<std::size_t> order; !rest.empty(); rest = rest.subspan(classes)) {
      rank(rest.first(classes), count, order);
      for (const std::size_t index : std::span(order).first(count)) {
        texts.push_back(describe(rest[index], index, labels));
      }
    }
  });
  const auto width = static_cast<std::int64_t>(count);
  return Tensor::of_bytes(batched ? Shape{shape[0], width} : Shape{width},
                          std::vector<std::string_view>(texts.begin(), texts.end()));
}

}  // namespace ingot::server
