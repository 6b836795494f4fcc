// The protocol's small JSON documents. Text that is not UTF-8 appears with U+FFFD in its place.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "server/model.h"

namespace ingot::server {

std::string server_metadata_json();
std::string model_metadata_json(const Model& model, std::span<const std::int64_t> versions);
/// Triton's ModelConfig, in which a model that batches leaves the batch axis out of `dims`.
std::string model_config_json(const Model& model);
std::string error_json(std::string_view message);

/// Appends `text` as a JSON string.
void append_quoted(std::string& json, std::string_view text);

}  // namespace ingot::server
