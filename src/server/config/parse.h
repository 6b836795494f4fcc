#pragma once

#include <string>

#include "server/config/config.h"

namespace ingot::server {

/// These throw for anything that the schema lacks. Messages begin with `source_name`.
Config parse_config_text(const std::string& text, std::string source_name);
Config parse_config_json(const std::string& json, std::string source_name);

/// Whether valid JSON gives max_batch_size. In a message, a 0 looks like none.
bool states_batch_size(const std::string& json);

}  // namespace ingot::server
