#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "server/backends/python/arena.h"
#include "server/request.h"

namespace ingot::server {

/// What a frame begins with.
struct FrameHeader {
  static constexpr std::size_t kMostJsonBytes = 64 << 20;
  static constexpr std::size_t kMostPayloadBytes = 1 << 30;

  std::uint32_t json_size = 0;
  std::uint32_t payload_size = 0;
};

/// A frame for a worker, as it is written. An empty key makes an element of the open array.
class Frame {
 public:
  /// A block that the frame names.
  struct Loan {
    std::uint64_t number = 0;
    std::shared_ptr<const Segment> segment;
  };

  explicit Frame(std::string_view type);
  /// One that answers a query.
  static Frame reply(std::uint64_t query);

  Frame& text(std::string_view key, std::string_view value);
  Frame& number(std::string_view key, std::uint64_t value);
  Frame& value(std::string_view key, const Parameter& value);
  Frame& json(std::string_view key, std::string_view json);
  /// Left out if there are none.
  Frame& parameters(const Parameters& parameters);
  Frame& error(const Error& error);

  Frame& begin_object(std::string_view key = {}) { return json(key, "{"); }
  Frame& end_object() { return end('}'); }
  Frame& begin_array(std::string_view key) { return json(key, "["); }
  Frame& end_array() { return end(']'); }

  /// Returns the offset of the copy. Throws if the payload would be too large.
  std::size_t add_payload(std::span<const std::byte> bytes);
  void add_loan(Loan loan) { loans_.push_back(std::move(loan)); }
  [[nodiscard]] const std::vector<Loan>& loans() const { return loans_; }

  /// The whole frame, header included.
  [[nodiscard]] std::string bytes() &&;

 private:
  void begin(std::string_view key);
  Frame& end(char bracket);

  /// Room for the header, and then the JSON so far.
  std::string head_;
  std::string payload_;
  std::vector<Loan> loans_;
};

}  // namespace ingot::server
