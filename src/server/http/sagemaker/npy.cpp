#include "server/http/sagemaker/npy.h"

#include <algorithm>
#include <boost/algorithm/string/replace.hpp>
#include <boost/locale/encoding_utf.hpp>
#include <memory>
#include <vector>

#include "core/fail.h"
#include "core/utf8.h"
#include "engine/file.h"
#include "engine/status.h"
#include "runtime/dtype.h"
#include "runtime/tool/unicode.h"
#include "server/http/json/documents.h"
#include "server/http/sagemaker/arrays.h"
#include "server/http/sagemaker/media_types.h"
#include "server/protocol/datatype.h"

namespace ingot::server::sagemaker {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
/// NumPy pads every string to the longest, so a small answer could make a vast array.
constexpr std::size_t kMostPaddedCharacters = 1 << 28;

/// The runtime's reader takes a path.
runtime::NpyArray parse(std::string_view body) {
  File file = File::in_memory("the body");
  file.write(std::as_bytes(std::span(body)));
  const std::string path = fmt::format("/proc/self/fd/{}", file.descriptor());
  runtime::NpyArray array;
  const ingot_status status = runtime::read_npy(path.c_str(), array, /*allow_unicode=*/true);
  if (status == INGOT_OK) return array;
  throw Error(status == INGOT_UNSUPPORTED ? Code::kInvalidArgument : static_cast<Code>(status),
              boost::replace_first_copy(std::string(ingot_error_message()),
                                        fmt::format("'{}'", path), file.name()));
}

Tensor strings_of(const runtime::NpyArray& array, const Shape& shape, const TensorSpec& input) {
  namespace conv = boost::locale::conv;
  const std::size_t count = byte_size(DType::kUInt8, shape);
  // Growing it would move the text from under the views. UTF-8 is never the longer.
  std::string joined;
  joined.reserve(array.data.size());
  std::vector<std::string_view> texts(count);
  for (std::size_t i = 0; i < count; ++i) {
    const std::u32string_view text = runtime::string_at(array.view(), i);
    const std::size_t start = joined.size();
    try {
      joined += conv::utf_to_utf<char>(text.data(), text.data() + text.size(), conv::stop);
    } catch (const conv::conversion_error&) {
      fail(Code::kInvalidArgument, "input '{}': element {} is not valid Unicode", input.name, i);
    }
    texts[i] = std::string_view(joined).substr(start);
  }
  return Tensor::of_bytes(shape, texts);
}

Tensor numbers_of(runtime::NpyArray array, const Shape& shape) {
  const auto dtype = static_cast<DType>(array.dtype);
  if (dtype == DType::kBool) {
    for (std::byte& flag : array.data) flag = static_cast<std::byte>(flag != std::byte{0});
  }
  const auto owner = std::make_shared<runtime::NpyArray>(std::move(array));
  return {dtype, shape, owner->data.data(), owner};
}

/// Appends the elements to `data`, and returns NumPy's name of their type.
std::string append_strings(std::string& data, const ReplyOutput& output) {
  const auto refuse = [&](std::string_view why) {
    throw MediaError(MediaError::kNotAcceptable,
                     fmt::format("output '{}': {}, so it cannot be sent as NPY. Ask for {}",
                                 output.name, why, media_type_of(Format::kTritonBinary)));
  };
  const std::span texts = output.tensor.elements<const std::string_view>();
  for (const std::string_view text : texts) {
    if (text.ends_with('\0') || as_utf8(text) != text) refuse("an element is not text");
    if (text.size() > kMostPaddedCharacters / texts.size()) refuse("an element is too long");
  }
  runtime::NpyArray array;
  const std::int64_t count = std::ssize(texts);
  check(runtime::make_unicode_array(texts, {&count, 1}, array));
  data.append(reinterpret_cast<const char*>(array.data.data()), array.data.size());
  return fmt::format("'<U{}'", runtime::element_size(array.view()) / sizeof(char32_t));
}

/// The same for any output.
std::string append_array(std::string& data, const ReplyOutput& output) {
  const DType given = output.tensor.dtype();
  if (given == DType::kBytes) return append_strings(data, output);
  // NumPy has no bfloat16.
  const Tensor tensor = given == DType::kBFloat16 ? widened(output.tensor) : output.tensor;
  data.append(reinterpret_cast<const char*>(tensor.data()), tensor.byte_size());
  return fmt::format("'<{}{}'", runtime::dtype_kind(static_cast<std::int32_t>(tensor.dtype())),
                     size_of(tensor.dtype()));
}

std::string as_tuple(const Shape& shape) {
  return shape.empty() ? "()" : fmt::format("({},)", fmt::join(shape, ", "));
}

/// The runtime's writer makes only files, and no records.
std::string header_of(std::string_view type, const Shape& shape) {
  std::string text =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}}}", type, as_tuple(shape));
  // Version 3 has UTF-8 and a longer length, but not every reader knows it.
  const bool plain =
      text.size() < 60000 && std::ranges::all_of(text, [](unsigned char c) { return c < 0x80; });
  const std::size_t length_size = plain ? 2 : 4;
  std::string header = std::string(kMagic) + (plain ? '\1' : '\3') + '\0';
  // The data starts at a multiple of 64 bytes.
  text.append(63 - (header.size() + length_size + text.size()) % 64, ' ') += '\n';
  for (std::size_t i = 0; i < length_size; ++i) header += static_cast<char>(text.size() >> 8 * i);
  return header + text;
}

}  // namespace

bool looks_like_npy(std::string_view body) { return body.starts_with(kMagic); }

void read_npy(std::string_view body, RequestBuilder& builder) {
  const TensorSpec& input = only_input(builder.model(), "an NPY body");
  runtime::NpyArray array = parse(body);
  const bool has_strings = array.dtype == runtime::kUnicode;
  if (has_strings != (input.dtype == DType::kBytes)) {
    fail(Code::kInvalidArgument, "input '{}' is {}, but the array holds {}", input.name,
         datatype_of(input.dtype), has_strings ? "strings" : "numbers");
  }
  const Shape shape = completed_shape({array.dims, array.dims + array.rank}, input);
  const std::size_t index = builder.declare_input(input.name, datatype_of(input.dtype), shape, {});
  builder.set_input(index, has_strings ? strings_of(array, shape, input)
                                       : converted(numbers_of(std::move(array), shape), input));
}

std::string write_npy(std::span<const ReplyOutput> outputs) {
  std::string data;
  if (outputs.size() == 1) {
    const std::string type = append_array(data, outputs[0]);
    return header_of(type, outputs[0].tensor.shape()) + data;
  }
  std::string fields = "[";
  for (const ReplyOutput& output : outputs) {
    fields += '(';
    // Python reads JSON's escapes as they are meant.
    append_quoted(fields, output.name);
    fields +=
        fmt::format(", {}, {}), ", append_array(data, output), as_tuple(output.tensor.shape()));
  }
  return header_of(fields + ']', {}) + data;
}

}  // namespace ingot::server::sagemaker
