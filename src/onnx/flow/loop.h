// A loop that carries data of any kind.
#pragma once

#include <functional>
#include <vector>

#include "onnx/datum.h"

namespace ingot::onnx {

struct Carried {
  Datum start;
  /// Promises a sequence to which each iteration appends one tensor, and that it does not read.
  /// Unless the tensors' shapes vary, they are then collected and the sequence is never copied.
  bool only_appended = false;
};

/// Builds one iteration with the builder of `iteration`, and may be called several times. Gives the
/// condition, the next carried values, then the tensors to collect: absent where not needed.
using LoopBody = std::function<Data(Expr iteration, const Data& carried)>;

/// Like Builder::loop, with the builder of `limit`.
Data carry_through_loop(Expr limit, Expr condition, std::vector<Carried> carried,
                        const LoopBody& body);

}  // namespace ingot::onnx
