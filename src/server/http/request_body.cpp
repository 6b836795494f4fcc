#include "server/http/request_body.h"

#include <algorithm>
#include <utility>

#include "server/http/message.h"

namespace ingot::server {

RequestBody::RequestBody(std::size_t max_size, bool compressed, ByteBudget::Share& share)
    : max_size_(max_size), share_(share) {
  if (compressed) decompressor_.emplace();
}

bool RequestBody::append(std::string_view bytes) {
  if (!decompressor_) return keep(bytes);
  return decompressor_->feed(bytes, [this](std::string_view piece) { return keep(piece); });
}

std::string RequestBody::finish() {
  if (decompressor_) decompressor_->finish();
  return std::move(bytes_);
}

bool RequestBody::keep(std::string_view bytes) {
  const std::size_t size = bytes_.size() + bytes.size();
  if (size > max_size_) return false;
  share_.grow(bytes.size());
  if (size + kBodyPadding > bytes_.capacity()) make_room(size);
  bytes_ += bytes;
  return true;
}

/// The steps are counted down from the largest size, so that the last one meets it exactly and
/// they copy a seventh of it in all.
void RequestBody::make_room(std::size_t size) {
  constexpr std::size_t kGrowth = 8;
  constexpr std::size_t kSmallestStep = 4 << 10;
  std::size_t room = max_size_;
  while (room / kGrowth >= std::max(size, kSmallestStep)) room /= kGrowth;
  // A string that is not new may reserve more than it is asked for.
  std::string larger;
  larger.reserve(room + kBodyPadding);
  larger += bytes_;
  bytes_ = std::move(larger);
}

}  // namespace ingot::server
