#pragma once

#include <string>
#include <string_view>

#include "server/http/message.h"

namespace ingot::server {

/// The highest that Limits::max_json_depth may be, since readers recurse that deep.
constexpr int kDeepestJson = 1000;

/// JSON from a client, in a body that stays the caller's.
class JsonText {
 public:
  /// The first `size` bytes of `body`, which gets the spare capacity that the parser reads into.
  JsonText(std::string& body, std::size_t size, int max_depth) : max_depth_(max_depth) {
    body.reserve(body.size() + kBodyPadding);
    view_ = std::string_view(body).substr(0, size);
  }

  [[nodiscard]] std::string_view view() const { return view_; }
  /// How deep its arrays and objects may nest, the outermost included.
  [[nodiscard]] int max_depth() const { return max_depth_; }

 private:
  std::string_view view_;
  int max_depth_;
};

}  // namespace ingot::server
