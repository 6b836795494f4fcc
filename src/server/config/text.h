#pragma once

#include <string>

namespace ingot::server {

/// A configuration in Triton's JSON as the text of a config.pbtxt.
std::string config_to_text(const std::string& json);

}  // namespace ingot::server
