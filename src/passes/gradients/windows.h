// Sliding windows as tables of pixels, for the rules of convolution and pooling. Images are
// channels-last here, as they are in memory, so that a table's entry serves a run of channels.
#pragma once

#include "passes/gradients/formulas.h"

namespace ingot::passes::gradients {

/// [n, channels, spatial...] as [n, pixels, channels].
Expr as_pixels(Expr image);
/// The way back to an image of `shape`, from any tensor with its elements in that order.
Expr as_image(Expr pixels, const Dims& shape);

/// Which pixels of an input meet which of an output. Pixels and taps are numbered row by row.
class Windows {
 public:
  /// `input` and `output` are the shapes of images. The builder is borrowed.
  Windows(graph::Builder& builder, graph::Window window, const Dims& input, const Dims& output);

  /// Whether each output pixel reads just the input pixel in its place.
  [[nodiscard]] bool is_pointwise() const {
    return input_ == output_ && window_ == graph::Window(window_.size());
  }

  /// int64 [taps, output pixels]: the input pixel under each tap, or -1 for padding.
  [[nodiscard]] Expr inputs() const;
  /// `taken`, but `fill` where `inputs`, which broadcasts to it, is padding.
  [[nodiscard]] Expr or_padding(Expr taken, Expr inputs, double fill) const;

  /// Both are int64 [candidates, input pixels], and -1 where a candidate misses the pixel.
  struct Readers {
    Expr outputs;  ///< The output pixels whose windows hold the input pixel.
    Expr taps;     ///< With which tap each reads it.
  };
  [[nodiscard]] Readers readers() const;

 private:
  graph::Builder* builder_;
  graph::Window window_;
  Dims input_;
  Dims output_;
};

}  // namespace ingot::passes::gradients
