#include "server/http/json/reader.h"

#include <array>
#include <optional>
#include <utility>
#include <vector>

#include "core/utf8.h"
#include "server/http/json/element.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

static_assert(kBodyPadding >= simdjson::SIMDJSON_PADDING);
static_assert(kDeepestJson < simdjson::DEFAULT_MAX_DEPTH - 1);

template <typename T>
ElementError parse_number(std::string_view token, DType dtype, T& number) {
  return element_parser(dtype)(token, reinterpret_cast<std::byte*>(&number));
}

void expect_start(JsonValue& value, char start, std::string_view what, std::string_view type) {
  const std::string_view token = token_of(value);
  if (!token.starts_with(start)) {
    fail(Code::kInvalidArgument, "{} must be {}, got {}", what, type, abridged(token));
  }
}

/// Walks nested arrays, storing their elements and making sure that they form a box.
class TensorReader {
 public:
  TensorReader(const JsonReader& json, std::size_t json_size, const TensorSpec& spec, Shape shape)
      : json_(json),
        spec_(spec),
        shape_(std::move(shape)),
        element_size_(size_of(spec.dtype)),
        expected_(byte_size(spec.dtype, shape_) / element_size_) {
    if (!has_json_form(spec.dtype)) {
      fail(Code::kInvalidArgument, "input '{}': {} cannot be sent as JSON; send it as binary data",
           spec.name, datatype_of(spec.dtype));
    }
    if (spec.dtype == DType::kBytes) return;
    parse_ = element_parser(spec.dtype);
    // An element takes at least a digit and a comma.
    if (expected_ <= json_size / 2) numbers_.emplace(spec.dtype, shape_);
  }

  Tensor read_nested(JsonValue data) && {
    read_level(data, 0);
    return finish();
  }

  Tensor read_flat(JsonValue data) && {
    if (const std::string_view token = token_of(data); !token.starts_with('[')) {
      read_element(data, token);
    } else {
      for (JsonValue item : json_.as_array(data, "an input")) read_element(item, token_of(item));
    }
    return finish();
  }

 private:
  static constexpr std::int64_t kUnknown = -1;

  Tensor finish() {
    if (count_ != expected_) {
      fail(Code::kInvalidArgument, "input '{}': expected {} elements for the shape [{}], got {}",
           spec_.name, expected_, fmt::join(shape_, ", "), count_);
    }
    if (count_ > 0 && !nesting_follows_shape()) {
      fail(Code::kInvalidArgument, "input '{}': the shape is [{}], but the data is nested as [{}]",
           spec_.name, fmt::join(shape_, ", "), fmt::join(nesting_, ", "));
    }
    if (spec_.dtype == DType::kBytes) return Tensor::of_bytes(shape_, strings_);
    return std::move(numbers_).value();
  }

  void read_level(JsonValue data, std::size_t level) {
    JsonArray array = json_.as_array(data, "an input's 'data'");
    if (level == nesting_.size()) {
      if (count_ > 0) fail_ragged();
      nesting_.push_back(kUnknown);
    }
    std::int64_t length = 0;
    for (JsonValue item : array) {
      const std::string_view token = token_of(item);
      if (token.starts_with('[')) {
        read_level(item, level + 1);
      } else {
        if (level + 1 != nesting_.size()) fail_ragged();
        read_element(item, token);
      }
      ++length;
    }
    if (nesting_[level] == kUnknown) nesting_[level] = length;
    if (nesting_[level] != length) fail_ragged();
  }

  void read_element(JsonValue& item, std::string_view token) {
    const ElementError error = parse_ != nullptr ? read_number(token) : read_string(item, token);
    if (error != ElementError::kNone) {
      fail(Code::kInvalidArgument, "input '{}' ({}): element {} is {}, which is {}", spec_.name,
           datatype_of(spec_.dtype), count_, abridged(token), describe(error));
    }
    ++count_;
  }

  // Surplus elements are only counted, for the message.
  ElementError read_number(std::string_view token) {
    std::array<std::byte, sizeof(double)> surplus;
    const bool has_place = numbers_ && count_ < expected_;
    return parse_(token, has_place ? numbers_->data() + count_ * element_size_ : surplus.data());
  }

  ElementError read_string(JsonValue& item, std::string_view token) {
    if (!token.starts_with('"')) return ElementError::kWrongType;
    const std::string_view text = item.get_string();
    if (count_ < expected_) strings_.push_back(text);
    return ElementError::kNone;
  }

  [[nodiscard]] std::string_view describe(ElementError error) const {
    if (error == ElementError::kOutOfRange) return "out of range";
    if (spec_.dtype == DType::kBytes) return "not a string";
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
         "input '{}': the data is ragged near element {}; give the arrays at each level one length",
         spec_.name, count_);
  }

  const JsonReader& json_;
  const TensorSpec& spec_;
  const Shape shape_;
  const std::size_t element_size_;
  const std::size_t expected_;
  /// Null for BYTES.
  ElementParser parse_ = nullptr;
  std::optional<Tensor> numbers_;
  std::vector<std::string_view> strings_;
  std::size_t count_ = 0;
  /// The length of the arrays at each level.
  Shape nesting_;
};

}  // namespace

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

std::string_view as_string(JsonValue value, std::string_view what) {
  expect_start(value, '"', what, "a string");
  return value.get_string();
}

Parameter as_parameter(JsonValue value, std::string_view key) {
  const std::string_view token = token_of(value);
  if (token.starts_with('"')) return std::string(value.get_string().value());
  if (token == "true" || token == "false") return token == "true";
  const auto reads_as = [token](DType dtype, auto& number) {
    return parse_number(token, dtype, number) == ElementError::kNone;
  };
  if (std::uint64_t count = 0; reads_as(DType::kUInt64, count)) return count;
  if (std::int64_t integer = 0; reads_as(DType::kInt64, integer)) return integer;
  if (double real = 0; reads_as(DType::kFloat64, real)) return real;
  fail(Code::kInvalidArgument, "the parameter '{}' must be a string, a number or a boolean, got {}",
       key, abridged(token));
}

void JsonReader::read_object(const std::function<void(JsonObject&)>& read) const {
  const std::string_view json = without_byte_order_mark(text_.view());

  // A parser keeps several times the memory of the largest text that it has seen.
  constexpr std::size_t kLargestForKeptParser = 1 << 20;
  thread_local simdjson::ondemand::parser kept;
  simdjson::ondemand::parser passing;
  auto& parser = json.size() <= kLargestForKeptParser ? kept : passing;
  try {
    simdjson::ondemand::document document = parser.iterate(json, json.size() + kBodyPadding);
    if (document.type() != simdjson::ondemand::json_type::object) {
      fail(Code::kInvalidArgument, "the request must be a JSON object");
    }
    JsonObject root = document.get_object();
    read(root);
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) {
      fail(Code::kInvalidArgument, "the request is not valid JSON: text follows its end");
    }
  } catch (const simdjson::simdjson_error& error) {
    fail(Code::kInvalidArgument, "the request is not valid JSON: {}", error.what());
  }
}

void JsonReader::check_depth(const JsonValue& container) const {
  if (container.current_depth() > text_.max_depth()) {
    fail(Code::kInvalidArgument,
         "the JSON is nested more than {} deep. Send it flatter, or raise --max-json-depth",
         text_.max_depth());
  }
}

JsonObject JsonReader::as_object(JsonValue value, std::string_view what) const {
  expect_start(value, '{', what, "an object");
  check_depth(value);
  return value.get_object();
}

JsonArray JsonReader::as_array(JsonValue value, std::string_view what) const {
  expect_start(value, '[', what, "an array");
  check_depth(value);
  return value.get_array();
}

void JsonReader::skip(JsonValue value) const {
  const std::string_view token = token_of(value);
  if (token.starts_with('{')) {
    for (auto field : as_object(value, "a value")) {
      static_cast<void>(field.unescaped_key().value());
      skip(field.value());
    }
  } else if (token.starts_with('[')) {
    for (JsonValue item : as_array(value, "a value")) skip(item);
  } else if (token.starts_with('"')) {
    static_cast<void>(value.get_string().value());
  } else if (token != "null" && token != "true" && token != "false") {
    double unused = 0;
    if (parse_number(token, DType::kFloat64, unused) == ElementError::kWrongType) {
      fail(Code::kInvalidArgument, "the request is not valid JSON: unexpected {}", abridged(token));
    }
  }
}

Tensor JsonReader::read_tensor(JsonValue data, const TensorSpec& spec, Shape shape) const {
  return TensorReader(*this, text_.view().size(), spec, std::move(shape)).read_nested(data);
}

Tensor JsonReader::read_elements(JsonValue data, const TensorSpec& spec, Shape shape) const {
  return TensorReader(*this, text_.view().size(), spec, std::move(shape)).read_flat(data);
}

}  // namespace ingot::server
