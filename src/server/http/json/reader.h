// Checked access to simdjson's On-Demand values. Unlike its DOM, On-Demand leaves a scalar unread
// until asked, which lets NaN and Infinity through and lets a float be rounded only once.
#pragma once

#include <simdjson.h>

#include <algorithm>
#include <bitset>
#include <functional>
#include <string_view>

#include "core/fail.h"
#include "ingot/tensor.h"
#include "server/http/json/text.h"
#include "server/request.h"

namespace ingot::server {

using JsonValue = simdjson::ondemand::value;
using JsonObject = simdjson::ondemand::object;
using JsonArray = simdjson::ondemand::array;

/// The text of a scalar, or the opening bracket of an array or object. Consumes nothing.
std::string_view token_of(JsonValue& value);
/// The start of a token, for a message.
std::string_view abridged(std::string_view token);

/// Throws an Error that names `what` if the value is of another type.
std::string_view as_string(JsonValue value, std::string_view what);
/// Throws an Error that names `key` unless the value is a string, a number or a boolean.
Parameter as_parameter(JsonValue value, std::string_view key);

/// Reads one text within its limits. Use it only inside read_object(), and read each value once.
class JsonReader {
 public:
  explicit JsonReader(const JsonText& text) : text_(text) {}

  /// Hands the outermost object to `read`, whose views into it end with the call. Whatever is not
  /// JSON, there or after it, becomes an Error for the client. Calls must not nest.
  void read_object(const std::function<void(JsonObject&)>& read) const;

  // Each throws an Error that names `what` if the value is of another type.
  [[nodiscard]] JsonObject as_object(JsonValue value, std::string_view what) const;
  [[nodiscard]] JsonArray as_array(JsonValue value, std::string_view what) const;

  /// Passes over a value that the server has no use for, making sure that it is JSON.
  void skip(JsonValue value) const;

  /// Calls visit(key, value, position) for each field that is one of `keys` and not null. Others
  /// are passed over, as under Triton.
  template <std::size_t N, typename Visit>
  void read_fields(JsonObject& object, const std::string_view (&keys)[N], Visit visit) const {
    std::bitset<N> seen;
    std::size_t position = 0;
    for (auto field : object) {
      const std::string_view key = field.unescaped_key();
      JsonValue value = field.value();
      const std::size_t index = std::ranges::find(keys, key) - keys;
      if (index == N || token_of(value) == "null") {
        skip(value);
      } else {
        if (seen[index]) fail(Code::kInvalidArgument, "the field '{}' is given twice", key);
        seen[index] = true;
        visit(key, value, position);
      }
      ++position;
    }
  }

  /// Calls visit(key, value) for each field of a `parameters` object.
  template <typename Visit>
  void read_parameters(JsonValue parameters, Visit visit) const {
    for (auto field : as_object(parameters, "'parameters'")) {
      const std::string_view key = field.unescaped_key();
      visit(key, field.value());
    }
  }

  /// Reads an input's `data`, flat or nested. A shape that the text cannot fill allocates nothing.
  [[nodiscard]] Tensor read_tensor(JsonValue data, const TensorSpec& spec, Shape shape) const;
  /// The same from one element, or a flat array of them.
  [[nodiscard]] Tensor read_elements(JsonValue data, const TensorSpec& spec, Shape shape) const;

 private:
  void check_depth(const JsonValue& container) const;

  JsonText text_;
};

}  // namespace ingot::server
