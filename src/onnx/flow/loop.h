// A loop that carries data of any kind.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "onnx/datum.h"

namespace ingot::onnx {

struct Carried {
  /// What each iteration does with the value.
  enum class Use : std::uint8_t {
    kReplaces,
    /// Hands it on as it is. It then stays outside the loop, and a constant stays one.
    kKeeps,
    /// Appends one tensor to a sequence that it does not read. Unless the tensors' shapes vary,
    /// they are then collected and the sequence is never copied.
    kAppends,
  };

  Datum start;
  Use use = Use::kReplaces;
};

/// Builds one iteration with the builder of `iteration`, and may be called several times. Gives the
/// condition, the next carried values, then the tensors to collect: absent where not needed.
using LoopBody = std::function<Data(Expr iteration, const Data& carried)>;

/// Like Builder::loop, with the builder of `limit`.
Data carry_through_loop(Expr limit, Expr condition, std::vector<Carried> carried,
                        const LoopBody& body);

}  // namespace ingot::onnx
