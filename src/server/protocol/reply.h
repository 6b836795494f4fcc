#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "server/protocol/byte_budget.h"
#include "server/protocol/packing.h"
#include "server/protocol/shared_memory.h"
#include "server/request.h"

namespace ingot::server {

/// An output as the client asked for it, ready to be encoded.
struct ReplyOutput {
  /// Its position in Request::outputs.
  std::size_t position = 0;
  /// Lives as long as the request's model.
  std::string_view name;
  /// If `in_shared_memory`, only its dtype and shape are sent.
  Tensor tensor;
  bool in_shared_memory = false;
};

/// What a client asked to have done with each output: classification, or a copy to shared memory.
/// Keep it until the request is answered. Copies share everything.
class ReplyPlan {
 public:
  struct Treatment {
    /// How many of the highest classes to name; 0 for the tensor itself.
    std::uint64_t classes = 0;
    std::optional<SharedPlace> place;
  };

  struct Details {
    /// In the order of Request::outputs, as far as any has one.
    std::vector<Treatment> treatments;
    /// What the inputs from shared memory take up.
    ByteBudget::Share input_bytes;
  };

  /// Sends every output as it is.
  ReplyPlan() = default;
  explicit ReplyPlan(std::shared_ptr<const Details> details) : details_(std::move(details)) {}

  /// Carries that out for a response's outputs, and skips their gaps. Throws an Error for the
  /// client. Thread-safe.
  [[nodiscard]] std::vector<ReplyOutput> apply(const Request& request, Tensors outputs) const;

 private:
  std::shared_ptr<const Details> details_;
};

}  // namespace ingot::server
