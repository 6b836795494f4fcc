#include "engine/step/checks.h"

#include <algorithm>

#include "core/fail.h"

namespace ingot::step {
namespace {

bool fits(ShapeView shape, const TensorSpec& spec) {
  return std::ranges::equal(shape, spec.shape, [](std::int64_t size, const Extent& extent) {
    return extent.size == Extent::kFree || extent.size == size;
  });
}

/// Whether `axes` are those of `counts`, of which any of extent 1 may be missing.
bool match(ShapeView axes, const Counts& counts) {
  const auto take = [&](std::int64_t count) {
    if (axes.empty() || axes.front() != count) return count == 1;
    axes = axes.subspan(1);
    return true;
  };
  return take(counts.batches) && (!counts.micro_batches || take(*counts.micro_batches)) &&
         axes.empty();
}

}  // namespace

ShapeView batch_shape(std::string_view role, const TensorSpec& spec, const Tensor& array,
                      const Counts& counts) {
  if (array.dtype() != spec.dtype) {
    fail(Code::kInvalidArgument, "{} '{}': expected dtype {}, got {}", role, spec.name,
         name_of(spec.dtype), name_of(array.dtype()));
  }
  const ShapeView shape = array.shape();
  if (const std::size_t rank = spec.shape.size(); shape.size() >= rank) {
    const ShapeView one = shape.last(rank);
    if (match(shape.first(shape.size() - rank), counts) && fits(one, spec)) return one;
  }

  std::vector<Extent> expected;
  for (const std::int64_t count : counts.leading_axes()) expected.push_back({count});
  expected.insert(expected.end(), spec.shape.begin(), spec.shape.end());
  std::string why;
  if (counts.batches > 1) why += fmt::format("{} batches of ", counts.batches);
  if (counts.per_batch() > 1) why += fmt::format("{} micro-batches of ", counts.per_batch());
  if (!why.empty()) why = fmt::format(", which is {}{}", why, to_string(spec.shape));
  fail(Code::kInvalidArgument, "{} '{}': expected shape {}{}, got [{}]", role, spec.name,
       to_string(expected), why, fmt::join(shape, ", "));
}

void check_anchor_shape(const TensorSpec& spec, ShapeView computed, ShapeView given,
                        const Counts& counts) {
  if (std::ranges::equal(computed, given)) return;
  const auto whole = [&](ShapeView one) {
    Shape shape = counts.leading_axes();
    shape.insert(shape.end(), one.begin(), one.end());
    return shape;
  };
  fail(Code::kInvalidArgument, "anchor '{}': expected shape [{}] for these inputs, got [{}]",
       spec.name, fmt::join(whole(computed), ", "), fmt::join(whole(given), ", "));
}

}  // namespace ingot::step
