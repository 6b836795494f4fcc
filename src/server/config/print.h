#pragma once

#include <string>

namespace ingot::server {

/// A serialised ModelConfig as Triton prints it. That is not protobuf's JSON: names keep their
/// underscores, defaults are written out, and 64-bit integers are numbers.
std::string config_to_json(const std::string& serialised);

}  // namespace ingot::server
