#pragma once

#include <span>

#include "codegen/gpu/thread.h"

namespace ingot::codegen::gpu {

/// Moves `pixel`, which is [n, spatial...] of the output, to the input pixel under a tap of its
/// window. Returns whether that is inside the image, and not padding.
inline Expr move_to_tap(Thread& thread, const graph::Patches& patches, std::span<const Expr> tap,
                        Exprs& pixel) {
  Expr inside = convert(1, DType::kBool);
  for (std::size_t i = 0; i < patches.window.size(); ++i) {
    const graph::WindowAxis& axis = patches.window[i];
    Expr& at = pixel[i + 1];
    at = at * axis.stride + tap[i] * axis.dilation - thread(axis.pad_before);
    inside = inside & (at >= 0) & (at < thread(patches.shape[i + 1]));
  }
  return inside;
}

}  // namespace ingot::codegen::gpu
