#include "server/http/sagemaker/csv_reader.h"

#include <algorithm>

#include "core/fail.h"
#include "core/utf8.h"

namespace ingot::server::sagemaker {
namespace {

bool is_space(char c) { return c == ' ' || c == '\t'; }
bool ends_field(char c) { return c == ',' || c == '\n' || c == '\r'; }

std::string_view after_spaces(std::string_view text) {
  return {std::ranges::find_if_not(text, is_space), text.end()};
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  text = after_spaces(text);
  while (!text.empty() && is_space(text.back())) text.remove_suffix(1);
  return text;
}

bool CsvField::is_blank_line() const {
  return column == 1 && ends_row && !quoted && trimmed(text).empty();
}

CsvReader::CsvReader(std::string_view text)
    : rest_(without_byte_order_mark(text)),
      blank_end_(rest_.size() - (rest_.find_last_not_of(" \t\r\n") + 1)) {
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(Code::kInvalidArgument, "the CSV is in UTF-16. Send it in UTF-8");
  }
}

CsvField CsvReader::next() {
  CsvField field{.quoted = after_spaces(rest_).starts_with('"'), .line = line_, .column = column_};
  if (field.quoted) {
    field.text = take_quoted();
  } else {
    field.text = {rest_.begin(), std::ranges::find_if(rest_, ends_field)};
    rest_.remove_prefix(field.text.size());
  }
  field.ends_row = !take(',');
  if (field.ends_row) {
    take('\r');
    take('\n');
    ++line_;
  }
  column_ = field.ends_row ? 1 : column_ + 1;
  return field;
}

std::string_view CsvReader::take_quoted() {
  rest_ = after_spaces(rest_).substr(1);
  std::size_t end = rest_.find('"');
  while (end != std::string_view::npos && rest_.substr(end).starts_with("\"\"")) {
    end = rest_.find('"', end + 2);
  }
  if (end == std::string_view::npos) {
    fail(Code::kInvalidArgument, "line {} of the CSV: the quote in column {} is never closed",
         line_, column_);
  }
  const std::string_view text = rest_.substr(0, end);
  line_ += std::ranges::count(text, '\n');
  rest_ = after_spaces(rest_.substr(end + 1));
  if (!rest_.empty() && !ends_field(rest_[0])) {
    fail(Code::kInvalidArgument,
         "line {} of the CSV: '{}' follows the quoted value in column {}. Separate values by "
         "commas, and double a quote within one",
         line_, rest_[0], column_);
  }
  return text;
}

bool CsvReader::take(char wanted) {
  const bool found = rest_.starts_with(wanted);
  rest_.remove_prefix(found);
  return found;
}

}  // namespace ingot::server::sagemaker
