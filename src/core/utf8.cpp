#include "core/utf8.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ingot {

std::string as_utf8(std::string_view text) {
  // Every gRPC response passes several names through here.
  if (std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; })) return std::string(text);
  using Json = nlohmann::json;
  return Json::parse(Json(text).dump(-1, ' ', false, Json::error_handler_t::replace));
}

}  // namespace ingot
