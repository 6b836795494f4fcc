// The protocol's small JSON documents. Text that is not UTF-8 appears with U+FFFD in its place.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/observability/trace.h"
#include "server/repository/repository.h"

namespace ingot::server {

struct ModelStatus;
struct RegionStatus;
struct Service;

std::string server_metadata_json(const Service& service);
std::string model_metadata_json(const Model& model, const Models& versions);
std::string statistics_json(const Models& models);
std::string index_json(std::span<const ModelStatus> index);
std::string regions_json(std::span<const RegionStatus> regions);
std::string trace_settings_json(const TraceSettings& settings);
std::string log_settings_json(const Parameters& settings);
std::string error_json(std::string_view message);
/// The reverse of that.
std::string message_of_error(std::string_view json);

/// Appends `text` as a JSON string.
void append_quoted(std::string& json, std::string_view text);
/// The same for data, which must not change on the way. Appends nothing if it would.
[[nodiscard]] bool append_quoted_if_utf8(std::string& json, std::string_view text);

}  // namespace ingot::server
