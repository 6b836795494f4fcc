#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "server/protocol/byte_budget.h"
#include "server/protocol/compression.h"

namespace ingot::server {

/// Gathers a body as it arrives. Its memory grows with the bytes that have come, whatever size was
/// declared, and never beyond `max_size` and kBodyPadding.
class RequestBody {
 public:
  /// Charges `share` for the bytes that it keeps.
  RequestBody(std::size_t max_size, bool compressed, ByteBudget::Share& share);

  /// False if the body, once decompressed, is too large. Throws if it is corrupt or over budget.
  [[nodiscard]] bool append(std::string_view bytes);
  /// Throws if a compressed body is incomplete.
  std::string finish();

 private:
  bool keep(std::string_view bytes);
  void make_room(std::size_t size);

  const std::size_t max_size_;
  ByteBudget::Share& share_;
  std::optional<Decompressor> decompressor_;
  std::string bytes_;
};

}  // namespace ingot::server
