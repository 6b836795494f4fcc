#pragma once

#include <string>

#include "model_config.pb.h"

namespace ingot::server {

/// Throws if a string is not UTF-8, which no client could decode.
std::string serialise(const inference::ModelConfig& config);

/// A result of serialise() as Triton prints it. That is not protobuf's JSON: names keep their
/// underscores, defaults are written out, and 64-bit integers are numbers.
std::string config_to_json(const std::string& serialised);

}  // namespace ingot::server
