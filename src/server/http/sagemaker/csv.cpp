#include "server/http/sagemaker/csv.h"

#include <algorithm>
#include <boost/algorithm/string/predicate.hpp>
#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <deque>
#include <optional>
#include <vector>

#include "core/parse_whole.h"
#include "core/utf8.h"
#include "server/http/json/element.h"
#include "server/http/json/request.h"
#include "server/http/sagemaker/arrays.h"
#include "server/http/sagemaker/csv_reader.h"
#include "server/http/sagemaker/media_types.h"
#include "server/protocol/datatype.h"
#include "server/protocol/numbers.h"

namespace ingot::server::sagemaker {
namespace {

constexpr std::size_t kLongestExcerpt = 64;

/// Also takes "7.0" and "7e0" for an integer, as NumPy and spreadsheets write it.
template <typename T>
bool parse_value(std::string_view text, T& value) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if constexpr (!std::same_as<T, bool>) {
    if (parse_whole(text, value)) return true;
  }
  if constexpr (std::floating_point<T>) {
    // This one rounds a tiny number to zero.
    const DType dtype = std::same_as<T, float> ? DType::kFloat32 : DType::kFloat64;
    return element_parser(dtype)(text, reinterpret_cast<std::byte*>(&value)) == ElementError::kNone;
  } else {
    // From here on, a double stands for more than one integer.
    constexpr double kInexact = 0x1p53;
    double real = 0;
    if (!parse_whole(text, real)) {
      real = boost::iequals(text, "true") ? 1 : 0;
      if (real == 0 && !boost::iequals(text, "false")) return false;
    }
    if (!(std::abs(real) < kInexact)) return false;
    value = static_cast<T>(static_cast<std::int64_t>(real));
    return static_cast<double>(value) == real;
  }
}

bool is_number(std::string_view text) {
  double real = 0;
  bool flag = false;
  return parse_value(text, real) || parse_value(text, flag);
}

[[noreturn]] void refuse(const CsvField& field, std::string_view why) {
  fail(Code::kInvalidArgument, "line {}, column {} of the CSV: '{}' {}", field.line, field.column,
       trimmed(field.text).substr(0, kLongestExcerpt), why);
}

/// Throws for the two usual mistakes, if a field that should be a number shows either.
void check_layout(const CsvField& field, bool in_first_row) {
  const std::string_view text = trimmed(field.text);
  if (text.empty() || is_number(text)) return;
  const std::size_t other = text.find_first_of(";|\t ");
  if (other != std::string_view::npos && (text[other] != ' ' || is_number(text.substr(0, other)))) {
    refuse(field, "has another separator. Separate values by commas, and write decimal points");
  }
  const bool is_word = text.find_first_of("0123456789+-.") != 0;
  if (in_first_row && is_word) refuse(field, "looks like a header. Send the rows without one");
}

struct TableSize {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

TableSize measure(std::string_view body, bool only_numbers) {
  TableSize size;
  for (CsvReader reader(body); !reader.done();) {
    const CsvField field = reader.next();
    if (field.is_blank_line()) continue;
    if (only_numbers && size.rows == 0) check_layout(field, /*in_first_row=*/true);
    if (!field.ends_row) continue;
    const auto columns = static_cast<std::int64_t>(field.column);
    if (size.rows++ == 0) size.columns = columns;
    if (columns != size.columns) {
      fail(Code::kInvalidArgument,
           "line {} of the CSV has {} values, but the first row has {}. Give every row as many",
           field.line, columns, size.columns);
    }
  }
  if (size.rows == 0) fail(Code::kInvalidArgument, "the CSV has no rows");
  return size;
}

/// The shape of `rows` rows of the input. A free axis within a row grows to hold `columns`.
Shape shape_of(const TensorSpec& input, std::int64_t rows, std::optional<std::int64_t> columns) {
  if (input.shape.empty()) return rows == 1 ? Shape{} : Shape{rows};
  const std::span row = std::span(input.shape).subspan(1);
  if (std::ranges::count(row, Extent::kFree, &Extent::size) > (columns ? 1 : 0)) {
    fail(Code::kInvalidArgument,
         "input '{}' has the shape {}, which the CSV's columns cannot settle: send JSON",
         input.name, to_string(input.shape));
  }
  Shape shape = shape_to_hold(columns.value_or(0), row);
  shape.insert(shape.begin(), rows);
  return shape;
}

/// The columns of one input, as they are read.
class InputColumns {
 public:
  InputColumns(const TensorSpec& input, Shape shape, std::int64_t rows)
      : input_(input),
        shape_(std::move(shape)),
        width_(static_cast<std::int64_t>(byte_size(DType::kUInt8, shape_)) / rows) {}

  [[nodiscard]] std::int64_t width() const { return width_; }

  /// Call it once the table is known to fill the shape.
  void declare(RequestBuilder& builder) {
    index_ = builder.declare_input(input_.name, datatype_of(input_.dtype), shape_, {});
    if (input_.dtype == DType::kBytes) return;
    numbers_ = Tensor(has_json_form(input_.dtype) ? input_.dtype : DType::kFloat64, shape_);
  }

  void add(const CsvField& field, bool in_first_row) {
    if (field.is_blank_line()) {
      refuse(field,
             R"(is a blank line, which may be a missing value. Remove it, or write nan or "")");
    }
    if (input_.dtype == DType::kBytes) return add_string(field);
    const std::string_view text = trimmed(field.text);
    const bool parsed = with_element_type(numbers_.dtype(), [&]<typename T>(T) {
      return parse_value(text, numbers_.elements<T>()[count_++]);
    });
    if (parsed) return;
    if (text.empty()) refuse(field, "is empty. Write nan for a float that is missing");
    check_layout(field, in_first_row);
    refuse(field, fmt::format("is not a value of input '{}', which is {}", input_.name,
                              datatype_of(input_.dtype)));
  }

  void finish(RequestBuilder& builder) const {
    builder.set_input(index_, input_.dtype == DType::kBytes ? Tensor::of_bytes(shape_, strings_)
                                                            : converted(numbers_, input_));
  }

 private:
  void add_string(const CsvField& field) {
    std::string_view text = field.text;
    if (field.quoted && text.find('"') != std::string_view::npos) {
      text = unescaped_.emplace_back(boost::replace_all_copy(std::string(text), "\"\"", "\""));
    }
    strings_.push_back(text);
  }

  const TensorSpec& input_;
  const Shape shape_;
  const std::int64_t width_;
  std::size_t index_ = 0;
  Tensor numbers_;
  std::size_t count_ = 0;
  std::vector<std::string_view> strings_;
  std::deque<std::string> unescaped_;
};

std::deque<InputColumns> divide(TableSize size, std::span<const TensorSpec* const> inputs) {
  std::deque<InputColumns> parts;
  const bool alone = inputs.size() == 1;
  if (alone && size.rows == 1 && inputs[0]->shape.size() == 1) {
    // A vector, written across.
    parts.emplace_back(*inputs[0], Shape{size.columns}, size.rows);
    return parts;
  }
  std::vector<std::string> described;
  std::int64_t columns = 0;
  for (const TensorSpec* input : inputs) {
    Shape shape = shape_of(*input, size.rows, alone ? std::optional(size.columns) : std::nullopt);
    columns += parts.emplace_back(*input, std::move(shape), size.rows).width();
    described.push_back(fmt::format("'{}' {}", input->name, to_string(input->shape)));
  }
  if (columns != size.columns) {
    fail(Code::kInvalidArgument, "the CSV has {} values in a row, but expected {}, for {}",
         size.columns, columns, fmt::join(described, " and "));
  }
  return parts;
}

void append_string(std::string& csv, std::string_view text, const ReplyOutput& output) {
  if (as_utf8(text) != text) {
    throw MediaError(
        MediaError::kNotAcceptable,
        fmt::format("output '{}' is not UTF-8, so it cannot be sent as CSV. Ask for {}",
                    output.name, media_type_of(Format::kTritonBinary)));
  }
  // A reader would drop a byte-order mark that began the body.
  if (!trimmed(text).empty() && text.find_first_of("\",\r\n") == std::string_view::npos &&
      without_byte_order_mark(text).size() == text.size()) {
    csv += text;
  } else {
    csv += fmt::format("\"{}\"", boost::replace_all_copy(std::string(text), "\"", "\"\""));
  }
}

}  // namespace

void read_csv(std::string_view body, RequestBuilder& builder) {
  const std::vector<const TensorSpec*> inputs = unnamed_inputs(builder.model());
  const TableSize size =
      measure(body, std::ranges::count(inputs, DType::kBytes, &TensorSpec::dtype) == 0);
  std::deque<InputColumns> parts = divide(size, inputs);
  for (InputColumns& part : parts) part.declare(builder);

  CsvReader reader(body);
  const auto next = [&] {
    CsvField field = reader.next();
    while (size.columns > 1 && field.is_blank_line()) field = reader.next();
    return field;
  };
  for (std::int64_t row = 0; row < size.rows; ++row) {
    for (InputColumns& part : parts) {
      for (std::int64_t i = 0; i < part.width(); ++i) part.add(next(), row == 0);
    }
  }
  for (const InputColumns& part : parts) part.finish(builder);
}

std::string write_csv(std::span<const ReplyOutput> outputs) {
  const std::size_t rows = common_rows(outputs, "CSV");
  std::vector<Tensor> tensors;
  tensors.reserve(outputs.size());
  for (const ReplyOutput& output : outputs) tensors.push_back(printable(output));

  std::string csv;
  for (std::size_t row = 0; row < rows; ++row) {
    const std::size_t start = csv.size();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      const std::size_t width = tensors[i].element_count() / rows;
      for (std::size_t at = row * width; at < (row + 1) * width; ++at) {
        if (csv.size() > start) csv += ',';
        if (tensors[i].dtype() == DType::kBytes) {
          append_string(csv, tensors[i].elements<const std::string_view>()[at], outputs[i]);
        } else {
          append_elements(csv, tensors[i], at, 1);
        }
      }
    }
    csv += '\n';
  }
  return csv;
}

}  // namespace ingot::server::sagemaker
