#include "server/http/json/documents.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "engine/package.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

using Json = nlohmann::ordered_json;

constexpr const char* kPlatform = "ingot";

std::string dump(const Json& json) {
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json sizes(std::span<const Extent> shape) {
  Json list = Json::array();
  for (const Extent& extent : shape) list.push_back(extent.size);
  return list;
}

Json tensor_metadata(const std::vector<TensorSpec>& specs) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    list.push_back(
        {{"name", spec.name}, {"datatype", datatype_of(spec.dtype)}, {"shape", sizes(spec.shape)}});
  }
  return list;
}

/// `defaults` holds the other fields of Triton's message, which it always prints and clients read.
Json tensor_configs(const std::vector<TensorSpec>& specs, bool batched, const Json& defaults) {
  Json list = Json::array();
  for (const TensorSpec& spec : specs) {
    list.push_back({{"name", spec.name},
                    {"data_type", "TYPE_" + std::string(datatype_of(spec.dtype))},
                    {"dims", sizes(std::span(spec.shape).subspan(batched ? 1 : 0))}});
    list.back().update(defaults);
  }
  return list;
}

}  // namespace

std::string server_metadata_json() {
  return dump({{"name", "ingot"},
               {"version", version()},
               {"extensions", Json::array({"binary_tensor_data", "model_configuration"})}});
}

std::string model_metadata_json(const Model& model, std::span<const std::int64_t> versions) {
  Json version_names = Json::array();
  for (const std::int64_t version : versions) version_names.push_back(std::to_string(version));
  return dump({{"name", model.name},
               {"versions", version_names},
               {"platform", kPlatform},
               {"inputs", tensor_metadata(model.inputs)},
               {"outputs", tensor_metadata(model.outputs)}});
}

std::string model_config_json(const Model& model) {
  const bool batched = model.policy.max_batch_size > 0;
  const Json input_defaults = {{"format", "FORMAT_NONE"},
                               {"is_shape_tensor", false},
                               {"allow_ragged_batch", false},
                               {"optional", false}};
  const Json output_defaults = {{"label_filename", ""}, {"is_shape_tensor", false}};
  Json config = {{"name", model.name},
                 {"platform", kPlatform},
                 {"backend", kPlatform},
                 {"max_batch_size", model.policy.max_batch_size},
                 {"input", tensor_configs(model.inputs, batched, input_defaults)},
                 {"output", tensor_configs(model.outputs, batched, output_defaults)},
                 {"instance_group", Json::array({{{"kind", "KIND_CPU"}, {"count", 1}}})},
                 {"parameters", Json::object()}};
  if (batched) {
    config["dynamic_batching"] = {
        {"preferred_batch_size", Json::array()},
        {"max_queue_delay_microseconds", 0},
        {"default_queue_policy", {{"max_queue_size", model.policy.max_queue_size}}}};
  }
  return dump(config);
}

std::string error_json(std::string_view message) { return dump({{"error", message}}); }

void append_quoted(std::string& json, std::string_view text) {
  // Every response holds several names, and hardly any needs escaping.
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) {
    json.append(1, '"').append(text).append(1, '"');
  } else {
    json += dump(text);
  }
}

}  // namespace ingot::server
