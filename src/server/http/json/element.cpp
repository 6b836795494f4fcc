#include "server/http/json/element.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <concepts>
#include <cstring>
#include <optional>

#include "server/protocol/numbers.h"

namespace ingot::server {
namespace {

/// The runs of digits in a JSON number. std::from_chars alone would take "01", "1." and "nan(x)".
struct Number {
  std::string_view whole;
  std::string_view fraction;
  std::string_view exponent;  ///< With its sign, if that is a minus.
  /// The whole part and the fraction as one integer, modulo 2^64.
  std::uint64_t digits = 0;
};

[[gnu::always_inline]] inline std::optional<Number> scan_number(std::string_view text) {
  const auto take = [&](char wanted) {
    const bool found = text.starts_with(wanted);
    text.remove_prefix(found);
    return found;
  };
  std::uint64_t value = 0;
  const auto take_digits = [&] {
    const char* end = text.begin();
    for (; end != text.end() && *end >= '0' && *end <= '9'; ++end)
      value = value * 10 + (*end - '0');
    const std::string_view digits(text.begin(), end);
    text.remove_prefix(digits.size());
    return digits;
  };

  Number number;
  take('-');
  number.whole = take_digits();
  if (number.whole.empty() || (number.whole.size() > 1 && number.whole[0] == '0')) return {};
  if (take('.')) {
    number.fraction = take_digits();
    if (number.fraction.empty()) return {};
  }
  number.digits = value;
  if (take('e') || take('E')) {
    const bool plus = take('+');
    number.exponent = text;
    if (!plus) take('-');
    if (take_digits().empty()) return {};
  }
  if (!text.empty()) return {};
  return number;
}

/// std::from_chars reports underflow and overflow alike.
bool is_below_one(const Number& number) {
  std::int32_t exponent = 0;
  if (std::from_chars(number.exponent.begin(), number.exponent.end(), exponent).ec ==
      std::errc::result_out_of_range) {
    return number.exponent.starts_with('-');
  }
  const std::int64_t digits_before_point =
      number.whole == "0" ? -static_cast<std::int64_t>(number.fraction.find_first_not_of('0'))
                          : std::ssize(number.whole);
  return digits_before_point + exponent <= 0;
}

ElementError parse(std::string_view token, bool& value) {
  value = token == "true";
  return value || token == "false" ? ElementError::kNone : ElementError::kWrongType;
}

template <std::integral T>
ElementError parse(std::string_view token, T& value) {
  const std::optional<Number> number = scan_number(token);
  if (!number || !number->fraction.empty() || !number->exponent.empty()) {
    return ElementError::kWrongType;
  }
  if (token == "-0") token = "0";
  const bool fits = std::from_chars(token.begin(), token.end(), value).ec == std::errc();
  return fits ? ElementError::kNone : ElementError::kOutOfRange;
}

/// The magnitude of a number with few digits and no exponent, by one division (Clinger's method).
/// This saves std::from_chars a second pass over most of a tensor.
template <std::floating_point T>
std::optional<T> short_magnitude(const Number& number) {
  static constexpr double kPowersOfTen[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,
                                            1e7,  1e8,  1e9,  1e10, 1e11, 1e12, 1e13,
                                            1e14, 1e15, 1e16, 1e17, 1e18};
  // A double holds 15 digits exactly. With up to 19, the quotient is within 2 in its last place.
  constexpr std::size_t kMostDigits = std::same_as<T, float> ? 19 : 15;
  if (!number.exponent.empty() || number.whole.size() + number.fraction.size() > kMostDigits) {
    return {};
  }
  const double quotient = static_cast<double>(number.digits) / kPowersOfTen[number.fraction.size()];
  if constexpr (std::same_as<T, float>) {
    // That, or rounding twice, matters only if it is about midway between two floats.
    constexpr std::int64_t kMidway = 1 << 28;
    if (std::abs(std::bit_cast<std::int64_t>(quotient) % (2 * kMidway) - kMidway) <= 4) return {};
  }
  return static_cast<T>(quotient);
}

template <std::floating_point T>
ElementError parse(std::string_view token, T& value) {
  const bool negative = token.starts_with('-');
  const std::optional<Number> number = scan_number(token);
  if (!number) {
    // The spellings that Triton reads.
    const std::string_view word = token.substr(negative);
    if (word != "NaN" && word != "Infinity" && word != "Inf") return ElementError::kWrongType;
  } else if (const std::optional<T> magnitude = short_magnitude<T>(*number)) {
    value = std::copysign(*magnitude, static_cast<T>(-negative));
    return ElementError::kNone;
  }
  if (std::from_chars(token.begin(), token.end(), value).ec == std::errc()) {
    return ElementError::kNone;
  }
  // The nearest value to a tiny number is zero, so that is ordinary rounding.
  value = negative ? -T{} : T{};
  return is_below_one(*number) ? ElementError::kNone : ElementError::kOutOfRange;
}

template <typename T>
ElementError parse_into(std::string_view token, std::byte* element) {
  T value{};
  const ElementError error = parse(token, value);
  std::memcpy(element, &value, sizeof value);
  return error;
}

/// Room for any element.
constexpr std::size_t kMostCharacters = 32;

char* write(char* out, std::string_view text) { return std::ranges::copy(text, out).out; }

template <std::integral T>
char* write(char* out, T value) {
  return std::to_chars(out, out + kMostCharacters, value).ptr;
}

template <std::floating_point T>
char* write(char* out, T value) {
  if (std::isnan(value)) return write(out, "NaN");
  if (std::isinf(value)) return write(out, value < 0 ? "-Infinity" : "Infinity");
  if constexpr (std::same_as<T, float>) {
    // Most clients read a double and narrow it. This is the one float whose shortest form then
    // lands on its neighbour.
    if (std::abs(value) == 7.038531e-26F) return write(out, static_cast<double>(value));
  }
  char* end = std::to_chars(out, out + kMostCharacters, value).ptr;
  // Without a point, clients read an integer, and -0 loses its sign.
  const bool looks_whole = std::none_of(out, end, [](char c) { return c == '.' || c == 'e'; });
  return looks_whole ? write(end, ".0") : end;
}

template <typename T>
char* write_element(char* out, const Tensor& tensor, std::size_t index) {
  if constexpr (std::same_as<T, bool>) {
    return write(out, tensor.data()[index] != std::byte{0} ? "true" : "false");
  } else {
    return write(out, tensor.elements<T>()[index]);
  }
}

}  // namespace

ElementParser element_parser(DType dtype) {
  return with_element_type(dtype, []<typename T>(T) -> ElementParser { return &parse_into<T>; });
}

void append_elements(std::string& json, const Tensor& tensor, std::size_t first,
                     std::size_t count) {
  with_element_type(tensor.dtype(), [&]<typename T>(T) {
    std::array<char, kMostCharacters + 1> text;
    for (std::size_t i = 0; i < count; ++i) {
      char* end = write_element<T>(text.data(), tensor, first + i);
      if (i + 1 < count) *end++ = ',';
      json.append(text.data(), end - text.data());
    }
  });
}

void append_real(std::string& json, double value) {
  std::array<char, kMostCharacters> text;
  json.append(text.data(), write(text.data(), value));
}

}  // namespace ingot::server
