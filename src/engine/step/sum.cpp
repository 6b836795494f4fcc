#include "engine/step/sum.h"

#include <algorithm>

#include "core/fail.h"
#include "core/narrow_float.h"

namespace ingot::step {
namespace {

/// A dtype that C++ computes with.
template <typename T>
struct Native {
  [[nodiscard]] T decode(T element) const { return element; }
  [[nodiscard]] T encode(auto total) const { return static_cast<T>(total); }
};

/// Calls `visit` with the codec of `dtype` and the totals that suit it. Signed integers wrap to the
/// same bits as unsigned ones.
void with_codec(DType dtype, auto& reals, auto& integers, const auto& visit) {
  if (dtype == DType::kFloat32) return visit(Native<float>(), reals);
  if (dtype == DType::kFloat64) return visit(Native<double>(), reals);
  if (is_float(dtype)) return visit(NarrowFloat(dtype), reals);
  if (size_of(dtype) == 1) return visit(Native<std::uint8_t>(), integers);
  if (size_of(dtype) == 2) return visit(Native<std::uint16_t>(), integers);
  if (size_of(dtype) == 4) return visit(Native<std::uint32_t>(), integers);
  visit(Native<std::uint64_t>(), integers);
}

}  // namespace

void Sum::add(const std::byte* batch, ShapeView shape) {
  if (!shape_) {
    shape_.emplace(shape.begin(), shape.end());
    const std::size_t count = byte_size(DType::kUInt8, shape);
    if (is_float(spec_->dtype)) {
      reals_.assign(count, -0.0);  // The zero that changes nothing, not even another's sign.
    } else {
      integers_.assign(count, 0);
    }
  } else if (!std::ranges::equal(shape, *shape_)) {
    fail(Code::kInvalidArgument,
         "anchor '{}': a sum needs one shape in every batch: expected [{}], got [{}]", spec_->name,
         fmt::join(*shape_, ", "), fmt::join(shape, ", "));
  }
  with_codec(spec_->dtype, reals_, integers_, [&](const auto& codec, auto& totals) {
    const auto* elements = reinterpret_cast<const decltype(codec.encode(0.0))*>(batch);
    for (auto& total : totals) total += codec.decode(*elements++);
  });
}

void Sum::write(std::byte* result) const {
  with_codec(spec_->dtype, reals_, integers_, [&](const auto& codec, const auto& totals) {
    auto* elements = reinterpret_cast<decltype(codec.encode(0.0))*>(result);
    for (const auto total : totals) *elements++ = codec.encode(total);
  });
}

}  // namespace ingot::step
