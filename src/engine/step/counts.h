#pragma once

#include <cstdint>
#include <optional>

#include "ingot/data_flow.h"
#include "ingot/executable.h"
#include "ingot/trainer.h"

namespace ingot::step {

/// How many values of a tensor an array holds, and so its leading axes.
struct Counts {
  std::int64_t batches = 1;
  /// In each batch. Inference has no such axis.
  std::optional<std::int64_t> micro_batches;

  static Counts of_inputs(const DataFlow& flow, const Executable& executable) {
    const auto factor = static_cast<std::int64_t>(ingot_accumulation_factor(executable.handle()));
    return {flow.batches_per_step(), factor > 0 ? std::optional(factor) : std::nullopt};
  }

  /// Of an anchor, if these are the inputs'.
  [[nodiscard]] Counts returned(const Anchor& anchor) const {
    const bool once = anchor.type() == Anchor::Type::kFinal || anchor.type() == Anchor::Type::kSum;
    return {batches / anchor.period(batches), once && micro_batches ? 1 : micro_batches};
  }

  [[nodiscard]] std::int64_t per_batch() const { return micro_batches.value_or(1); }
  [[nodiscard]] std::int64_t total() const { return batches * per_batch(); }

  /// Without those of extent 1.
  [[nodiscard]] Shape leading_axes() const {
    Shape axes = {batches, per_batch()};
    std::erase(axes, 1);
    return axes;
  }
};

}  // namespace ingot::step
