// The two ways in which a session's step gets its inputs and returns its anchors.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "ingot/tensor.h"

namespace ingot {

/// A whole step's arrays, which are read and written in place. Each has a leading axis that counts
/// its batches, in training then one that counts their micro-batches, and may leave out either
/// where its extent is 1. An anchor's memory overlaps no other array's. After a failure the anchors
/// hold anything.
struct StepIO {
  std::map<std::string, Tensor> inputs;
  std::map<std::string, Tensor> anchors;
};

/// Trades one batch at a time, or in training one micro-batch. Every callback runs on the thread
/// that called `run`, and a tensor has at most one buffer on loan. A lent Tensor and its memory
/// stay valid until its completion.
///
/// What a callback throws leaves `run`, once the batch that was being computed has been delivered.
/// An Error with Code::kCancelled does not wait for that.
struct StepIOCallback {
  /// Lends the next batch. With `prefetch`, null means "not yet", and the request comes again.
  std::function<const Tensor*(const std::string& name, bool prefetch)> input;
  /// Comes once for each batch that was lent, after a failure too.
  std::function<void(const std::string& name)> input_complete;
  /// Lends a buffer, once an anchor's next value is ready.
  std::function<const Tensor*(const std::string& name)> output;
  /// Comes once for each buffer that was filled, which is any of the right dtype and shape.
  std::function<void(const std::string& name)> output_complete;
  /// Whether to ask for the next batch while this one is computed.
  bool prefetch = true;
};

}  // namespace ingot
