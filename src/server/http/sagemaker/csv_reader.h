#pragma once

#include <cstddef>
#include <string_view>

namespace ingot::server::sagemaker {

struct CsvField {
  /// Without the quotes around it. Those within a `quoted` one are still doubled.
  std::string_view text;
  bool quoted = false;
  /// Where it begins, from 1.
  std::size_t line = 1;
  std::size_t column = 1;
  bool ends_row = false;

  /// Whether its row is no more than spaces.
  [[nodiscard]] bool is_blank_line() const;
};

/// Splits RFC 4180's CSV, whose lines may also end in LF or CR. A byte-order mark, spaces around
/// quotes and blank lines at the end mean nothing. `text` must outlive it and its fields.
class CsvReader {
 public:
  /// Both this and next() throw an Error for the client.
  explicit CsvReader(std::string_view text);

  [[nodiscard]] bool done() const { return column_ == 1 && rest_.size() <= blank_end_; }
  CsvField next();

 private:
  std::string_view take_quoted();
  bool take(char wanted);

  std::string_view rest_;
  /// How many spaces and line breaks the text ends in.
  std::size_t blank_end_;
  std::size_t line_ = 1;
  std::size_t column_ = 1;
};

/// Without spaces and tabs at its ends.
std::string_view trimmed(std::string_view text);

}  // namespace ingot::server::sagemaker
