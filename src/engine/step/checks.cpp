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

}  // namespace

ShapeView batch_shape(std::string_view role, const TensorSpec& spec, const Tensor& array,
                      std::int64_t count) {
  if (array.dtype() != spec.dtype) {
    fail(Code::kInvalidArgument, "{} '{}': expected dtype {}, got {}", role, spec.name,
         name_of(spec.dtype), name_of(array.dtype()));
  }
  const ShapeView shape = array.shape();
  if (count == 1 && fits(shape, spec)) return shape;
  if (!shape.empty() && shape[0] == count && fits(shape.subspan(1), spec)) return shape.subspan(1);

  std::vector<Extent> expected = spec.shape;
  std::string why;
  if (count > 1) {
    expected.insert(expected.begin(), {count});
    why = fmt::format(", which is {} batches of {}", count, to_string(spec.shape));
  }
  fail(Code::kInvalidArgument, "{} '{}': expected shape {}{}, got [{}]", role, spec.name,
       to_string(expected), why, fmt::join(shape, ", "));
}

void check_anchor_shape(const TensorSpec& spec, ShapeView computed, ShapeView given,
                        std::int64_t count) {
  if (std::ranges::equal(computed, given)) return;
  const auto whole = [&](ShapeView batch) {
    Shape shape(batch.begin(), batch.end());
    if (count > 1) shape.insert(shape.begin(), count);
    return shape;
  };
  fail(Code::kInvalidArgument, "anchor '{}': expected shape [{}] for these inputs, got [{}]",
       spec.name, fmt::join(whole(computed), ", "), fmt::join(whole(given), ", "));
}

}  // namespace ingot::step
