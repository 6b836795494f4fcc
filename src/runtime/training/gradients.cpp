#include "runtime/training/gradients.h"

#include <algorithm>
#include <cmath>

namespace ingot::runtime {
namespace {

/// Worth handing to another thread.
constexpr std::size_t kPieceBytes = std::size_t{64} << 10;

// What every target's baseline has registers for.
using Floats [[gnu::vector_size(16)]] = float;
using Doubles [[gnu::vector_size(16)]] = double;

template <typename Vector>
void add(std::byte* sum, const std::byte* addend, std::size_t bytes) {
  auto* to = reinterpret_cast<Vector*>(sum);
  const auto* from = reinterpret_cast<const Vector*>(addend);
  const std::size_t count = (bytes + sizeof(Vector) - 1) / sizeof(Vector);
#pragma GCC unroll 4
  for (std::size_t i = 0; i < count; ++i) to[i] += from[i];
}

template <typename T>
bool all_finite(const std::byte* data, std::size_t bytes) {
  const std::span values(reinterpret_cast<const T*>(data), bytes / sizeof(T));
  return std::ranges::all_of(values, [](T value) { return std::isfinite(value); });
}

}  // namespace

void add_gradient(const StateTensor& weight, std::byte* sum, const std::byte* addend, Team& team) {
  const auto add_piece = weight.spec->dtype == INGOT_FLOAT32 ? add<Floats> : add<Doubles>;
  const auto pieces = static_cast<std::intptr_t>((weight.bytes + kPieceBytes - 1) / kPieceBytes);
  team.for_each(pieces, [&](std::size_t piece) {
    const std::size_t offset = piece * kPieceBytes;
    add_piece(sum + offset, addend + offset, std::min(kPieceBytes, weight.bytes - offset));
  });
}

bool all_finite(const StateTensor& tensor, const std::byte* elements) {
  return tensor.spec->dtype == INGOT_FLOAT32 ? all_finite<float>(elements, tensor.bytes)
                                             : all_finite<double>(elements, tensor.bytes);
}

}  // namespace ingot::runtime
