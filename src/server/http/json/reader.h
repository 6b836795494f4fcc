// Checked access to simdjson's On-Demand values. Unlike its DOM, On-Demand leaves a scalar unread
// until asked, which lets NaN and Infinity through and lets a float be rounded only once.
#pragma once

#include <simdjson.h>

#include <string_view>

#include "ingot/tensor.h"

namespace ingot::server {

using JsonValue = simdjson::ondemand::value;
using JsonObject = simdjson::ondemand::object;
using JsonArray = simdjson::ondemand::array;

/// As under Triton.
constexpr int kMaxJsonDepth = 100;

// Each throws an Error that names `what` if the value is of another type, and a simdjson_error if
// the text is not JSON.
JsonObject as_object(JsonValue value, std::string_view what);
JsonArray as_array(JsonValue value, std::string_view what);
std::string_view as_string(JsonValue value, std::string_view what);

/// The text of a scalar, or the opening bracket of an array or object. Consumes nothing.
std::string_view token_of(JsonValue& value);
/// The start of a token, for a message.
std::string_view abridged(std::string_view token);

/// Passes over a value that the server has no use for, making sure that it is JSON.
void skip_value(JsonValue value, int depth = 1);

/// Reads an input's `data`, flat or nested. `json_size` is the size of the whole text: a shape that
/// it cannot fill allocates nothing.
Tensor read_tensor(JsonValue data, const TensorSpec& spec, Shape shape, std::size_t json_size);

}  // namespace ingot::server
