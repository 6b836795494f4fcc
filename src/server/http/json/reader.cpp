#include "server/http/json/reader.h"

#include <algorithm>
#include <array>
#include <optional>
#include <utility>

#include "core/fail.h"
#include "server/protocol/datatype.h"
#include "server/http/json/element.h"

namespace ingot::server {
namespace {

void expect_start(JsonValue& value, char start, std::string_view what, std::string_view type) {
  const std::string_view token = token_of(value);
  if (!token.starts_with(start)) {
    fail(Code::kInvalidArgument, "{} must be {}, got {}", what, type, abridged(token));
  }
}

void check_depth(int depth) {
  if (depth > kMaxJsonDepth) {
    fail(Code::kInvalidArgument, "the JSON is nested more than {} deep", kMaxJsonDepth);
  }
}

/// Walks nested arrays, storing their elements and making sure that they form a box.
class TensorReader {
 public:
  TensorReader(const TensorSpec& spec, Shape shape, std::size_t json_size)
      : spec_(spec),
        shape_(std::move(shape)),
        parse_(element_parser(spec.dtype)),
        element_size_(size_of(spec.dtype)),
        expected_(byte_size(spec.dtype, shape_) / element_size_) {
    // An element takes at least a digit and a comma.
    if (expected_ <= json_size / 2) tensor_.emplace(spec.dtype, shape_);
  }

  Tensor read(JsonArray data) && {
    read_level(data, 0);
    if (count_ != expected_) {
      fail(Code::kInvalidArgument, "input '{}': expected {} elements for the shape [{}], got {}",
           spec_.name, expected_, fmt::join(shape_, ", "), count_);
    }
    if (count_ > 0 && !nesting_follows_shape()) {
      fail(Code::kInvalidArgument, "input '{}': the shape is [{}], but the data is nested as [{}]",
           spec_.name, fmt::join(shape_, ", "), fmt::join(nesting_, ", "));
    }
    return std::move(tensor_).value();
  }

 private:
  static constexpr std::int64_t kUnknown = -1;

  void read_level(JsonArray array, std::size_t level) {
    check_depth(static_cast<int>(level) + 1);
    if (level == nesting_.size()) {
      if (count_ > 0) fail_ragged();
      nesting_.push_back(kUnknown);
    }
    std::int64_t length = 0;
    for (JsonValue item : array) {
      const std::string_view token = token_of(item);
      if (token.starts_with('[')) {
        read_level(item.get_array(), level + 1);
      } else {
        if (level + 1 != nesting_.size()) fail_ragged();
        read_element(token);
      }
      ++length;
    }
    if (nesting_[level] == kUnknown) nesting_[level] = length;
    if (nesting_[level] != length) fail_ragged();
  }

  void read_element(std::string_view token) {
    // Surplus elements are only counted, for the message.
    std::array<std::byte, sizeof(double)> surplus;
    const bool has_place = tensor_ && count_ < expected_;
    const ElementError error =
        parse_(token, has_place ? tensor_->data() + count_ * element_size_ : surplus.data());
    if (error != ElementError::kNone) {
      fail(Code::kInvalidArgument, "input '{}' ({}): element {} is {}, which is {}", spec_.name,
           datatype_of(spec_.dtype), count_, abridged(token), describe(error));
    }
    ++count_;
  }

  [[nodiscard]] std::string_view describe(ElementError error) const {
    if (error == ElementError::kOutOfRange) return "out of range";
    if (spec_.dtype == DType::kBool) return "neither true nor false";
    return is_float(spec_.dtype) ? "not a number" : "not written as an integer";
  }

  /// Nesting may merge axes, and add or omit those of size 1. Anything else, such as 3 lists of 2
  /// for the shape [2, 3], suggests that the caller means another layout.
  [[nodiscard]] bool nesting_follows_shape() const {
    std::int64_t nested = 1;
    std::int64_t declared = 1;
    auto axis = shape_.begin();
    for (const std::int64_t length : nesting_) {
      nested *= length;
      while (declared < nested) declared *= *axis++;
      if (declared != nested) return false;
    }
    return true;
  }

  [[noreturn]] void fail_ragged() const {
    fail(Code::kInvalidArgument,
         "input '{}': the data is ragged near element {}; send it flat, or nested as [{}]",
         spec_.name, count_, fmt::join(shape_, ", "));
  }

  const TensorSpec& spec_;
  const Shape shape_;
  const ElementParser parse_;
  const std::size_t element_size_;
  const std::size_t expected_;
  std::optional<Tensor> tensor_;
  std::size_t count_ = 0;
  /// The length of the arrays at each level.
  Shape nesting_;
};

}  // namespace

JsonObject as_object(JsonValue value, std::string_view what) {
  expect_start(value, '{', what, "an object");
  return value.get_object();
}

JsonArray as_array(JsonValue value, std::string_view what) {
  expect_start(value, '[', what, "an array");
  return value.get_array();
}

std::string_view as_string(JsonValue value, std::string_view what) {
  expect_start(value, '"', what, "a string");
  return value.get_string();
}

std::string_view token_of(JsonValue& value) {
  std::string_view token = value.raw_json_token();
  const auto is_space = [](char c) { return c == ' ' || c == '\n' || c == '\r' || c == '\t'; };
  while (!token.empty() && is_space(token.back())) token.remove_suffix(1);
  return token;
}

std::string_view abridged(std::string_view token) {
  if (token == "[") return "an array";
  if (token == "{") return "an object";
  return token.substr(0, 64);
}

void skip_value(JsonValue value, int depth) {
  check_depth(depth);
  const std::string_view token = token_of(value);
  if (token.starts_with('{')) {
    for (auto field : value.get_object()) {
      static_cast<void>(field.unescaped_key().value());
      skip_value(field.value(), depth + 1);
    }
  } else if (token.starts_with('[')) {
    for (JsonValue item : value.get_array()) skip_value(item, depth + 1);
  } else if (token.starts_with('"')) {
    static_cast<void>(value.get_string().value());
  } else if (token != "null" && token != "true" && token != "false") {
    std::array<std::byte, sizeof(double)> unused;
    if (element_parser(DType::kFloat64)(token, unused.data()) == ElementError::kWrongType) {
      fail(Code::kInvalidArgument, "the request is not valid JSON: unexpected {}", abridged(token));
    }
  }
}

Tensor read_tensor(JsonValue data, const TensorSpec& spec, Shape shape, std::size_t json_size) {
  if (!has_json_form(spec.dtype)) {
    fail(Code::kInvalidArgument, "input '{}': {} cannot be sent as JSON; send it as binary data",
         spec.name, datatype_of(spec.dtype));
  }
  return TensorReader(spec, std::move(shape), json_size).read(as_array(data, "an input's 'data'"));
}

}  // namespace ingot::server
