#include "runtime/tool/unicode.h"

#include <algorithm>
#include <bit>

namespace ingot::runtime {
namespace {

constexpr char32_t kReplacement = 0xFFFD;
/// By the number of bytes after the first, the least code point that needs them.
constexpr char32_t kLeastWith[] = {0, 0x80, 0x800, 0x10000};

bool is_character(char32_t point) {
  return point < 0xD800 || (point > 0xDFFF && point <= 0x10FFFF);
}

/// Removes the first character of `text`, which is not empty.
char32_t take_character(std::string_view& text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  text.remove_prefix(1);
  if (lead < 0x80) return lead;
  const auto following = static_cast<std::size_t>(std::countl_one(lead) - 1);
  if (following == 0 || following >= std::size(kLeastWith) || following > text.size()) {
    return kReplacement;
  }
  char32_t point = lead & (0x3FU >> following);
  for (std::size_t i = 0; i < following; ++i) {
    if ((text[i] & 0xC0) != 0x80) return kReplacement;
    point = point << 6 | (text[i] & 0x3F);
  }
  if (point < kLeastWith[following] || !is_character(point)) return kReplacement;
  text.remove_prefix(following);
  return point;
}

void append_character(Text& text, char32_t point) {
  int following = 3;
  while (point < kLeastWith[following]) --following;
  const unsigned marks = following == 0 ? 0 : 0xFF80U >> following & 0xFF;
  text.append("%c", static_cast<int>(marks | point >> 6 * following));
  while (following-- > 0)
    text.append("%c", static_cast<int>(0x80 | (point >> 6 * following & 0x3F)));
}

}  // namespace

ingot_status make_unicode_array(std::span<const std::string_view> texts,
                                std::span<const std::int64_t> shape, NpyArray& array) {
  std::size_t width = 1;
  for (std::string_view text : texts) {
    std::size_t length = 0;
    for (; !text.empty(); ++length) take_character(text);
    width = std::max(width, length);
  }
  array = {.dtype = kUnicode, .rank = static_cast<std::int32_t>(shape.size())};
  std::ranges::copy(shape, array.dims);
  std::size_t bytes = 0;
  if (__builtin_mul_overflow(texts.size(), width * sizeof(char32_t), &bytes) ||
      !array.data.reset(bytes)) {
    return out_of_memory();
  }
  for (std::size_t i = 0; i < texts.size(); ++i) {
    char32_t* next = reinterpret_cast<char32_t*>(array.data.data()) + i * width;
    for (std::string_view text = texts[i]; !text.empty();) *next++ = take_character(text);
  }
  return INGOT_OK;
}

std::u32string_view string_at(const ingot_input& tensor, std::size_t index) {
  const std::size_t width = element_size(tensor) / sizeof(char32_t);
  std::u32string_view text(static_cast<const char32_t*>(tensor.data) + index * width, width);
  while (text.ends_with(U'\0')) text.remove_suffix(1);
  return text;
}

Text quoted(std::u32string_view text) {
  Text result;
  result.append("'");
  for (const char32_t point : text) {
    if (point < ' ' || (point >= 0x7F && point < 0xA0)) {
      result.append("\\x%02x", static_cast<unsigned>(point));
    } else {
      append_character(result, is_character(point) ? point : kReplacement);
    }
  }
  result.append("'");
  return result;
}

}  // namespace ingot::runtime
