#pragma once

#include <string>

namespace ingot::server {

/// Model::config_message as the text of a config.pbtxt.
std::string config_to_text(const std::string& serialised);

}  // namespace ingot::server
