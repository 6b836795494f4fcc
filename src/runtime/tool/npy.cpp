#include "runtime/tool/npy.h"

#include <sys/stat.h>

#include <algorithm>
#include <cinttypes>
#include <cstdio>
#include <cstring>
#include <memory>

#include "runtime/atomic_write.h"
#include "runtime/dtype.h"
#include "runtime/status.h"

namespace ingot::runtime {
namespace {

constexpr char kMagic[] = "\x93NUMPY";
constexpr std::size_t kMagicSize = sizeof kMagic - 1;
constexpr std::uint32_t kLongestHeader = 1 << 20;
constexpr std::size_t kLongestString = 1 << 28;

struct Layout {
  bool big_endian = false;
  bool fortran_order = false;
  std::size_t element_size = 0;
};

const char* skip_spaces(const char* text) { return text + std::strspn(text, " \t\r\n"); }

/// Where the value of `key` starts in the header, a Python dict; "" if it is missing.
const char* value_of(const char* header, const char* key) {
  const char* found = std::strstr(header, key);
  const char* colon = found == nullptr ? nullptr : std::strchr(found, ':');
  return colon == nullptr ? "" : skip_spaces(colon + 1);
}

/// Such as '<f4', with its quotes.
void parse_descr(const char* text, NpyArray& array, Layout& layout) {
  const char quote = *text++;
  if (quote != '\'' && quote != '"') return;
  layout.big_endian = *text == '>';
  text += std::strspn(text, "<>|=");
  if (*text == '\0') return;
  char* end = nullptr;
  const std::size_t size = std::strtoul(text + 1, &end, 10);
  if (*end != quote) return;
  const bool is_unicode = *text == 'U' && size > 0 && size <= kLongestString;
  array.dtype = is_unicode ? kUnicode : dtype_of_kind(*text, size);
  layout.element_size = is_unicode ? size * sizeof(char32_t) : size;
}

bool parse_shape(const char* text, NpyArray& array) {
  if (*text != '(') return false;
  for (text = skip_spaces(text + 1); *text != ')';) {
    if (array.rank == INGOT_MAX_RANK) return false;
    char* end = nullptr;
    array.dims[array.rank++] = std::strtoll(text, &end, 10);
    if (end == text) return false;
    text = end + std::strspn(end, "L, ");  // Python 2 wrote 3L.
  }
  return true;
}

ingot_status truncated(const char* path) {
  return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "'%s' is truncated or damaged", path);
}

ingot_status read_header(std::FILE* file, const char* path, bool allow_unicode, NpyArray& array,
                         Layout& layout) {
  unsigned char prefix[kMagicSize + 2] = {};
  const std::size_t count = std::fread(prefix, 1, sizeof prefix, file);
  if (std::ferror(file) != 0) return fail_with_errno("read", path);
  if (count < sizeof prefix || std::memcmp(prefix, kMagic, kMagicSize) != 0) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "'%s' is not an .npy file. Write one with numpy.save.", path);
  }
  const int version = prefix[kMagicSize];
  if (version < 1 || version > 3) {
    return INGOT_FAIL(INGOT_UNSUPPORTED, "'%s': expected .npy version 1, 2 or 3, got %d", path,
                      version);
  }
  std::uint32_t length = 0;
  if (std::fread(&length, version == 1 ? 2 : 4, 1, file) != 1 || length > kLongestHeader) {
    return truncated(path);
  }
  Array<char> header;
  if (!header.reset(length + 1)) return out_of_memory();
  if (std::fread(header.data(), 1, length, file) != length) return truncated(path);

  const char* descr = value_of(header.data(), "descr");
  const char* order = value_of(header.data(), "fortran_order");
  layout.fortran_order = std::strncmp(order, "True", 4) == 0;
  if (*descr == '\0' || (!layout.fortran_order && std::strncmp(order, "False", 5) != 0) ||
      !parse_shape(value_of(header.data(), "shape"), array)) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "'%s': its header is damaged, or has more than %d axes", path,
                      INGOT_MAX_RANK);
  }
  parse_descr(descr, array, layout);
  if (array.dtype == 0 || (array.dtype == kUnicode && !allow_unicode)) {
    return INGOT_FAIL(INGOT_UNSUPPORTED,
                      "'%s': expected an array of real numbers%s or bools, got dtype %.*s", path,
                      allow_unicode ? ", unicode strings (from astype(str))" : "",
                      static_cast<int>(std::strcspn(descr, ",")), descr);
  }
  return INGOT_OK;
}

ingot_status to_row_major(NpyArray& array, std::size_t size) {
  Array<std::byte> rows;
  if (!rows.reset(array.data.size())) return out_of_memory();
  for (std::size_t source = 0; source < rows.size() / size; ++source) {
    std::size_t target = 0;
    std::size_t rest = source;
    for (std::int32_t axis = 0; axis < array.rank; ++axis) {
      const auto extent = static_cast<std::size_t>(array.dims[axis]);
      target = target * extent + rest % extent;
      rest /= extent;
    }
    std::memcpy(&rows[target * size], &array.data[source * size], size);
  }
  array.data = std::move(rows);
  return INGOT_OK;
}

}  // namespace

std::size_t element_size(const ingot_input& tensor) {
  if (tensor.dtype != kUnicode) return ingot_dtype_size(tensor.dtype);
  const std::size_t count = tensor_bytes(INGOT_UINT8, tensor.rank, tensor.dims).value_or(0);
  return count == 0 ? sizeof(char32_t) : tensor.byte_size / count;
}

ingot_status read_npy(const char* path, NpyArray& array, bool allow_unicode) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path, "rbe"), std::fclose);
  if (!file) return fail_with_errno("open", path);
  array = {};
  Layout layout;
  INGOT_TRY(read_header(file.get(), path, allow_unicode, array, layout));

  const auto count = tensor_bytes(INGOT_UINT8, array.rank, array.dims);
  std::size_t bytes = 0;
  struct stat status{};
  if (!count || __builtin_mul_overflow(*count, layout.element_size, &bytes) ||
      (fstat(fileno(file.get()), &status) == 0 && S_ISREG(status.st_mode) &&
       static_cast<std::uint64_t>(status.st_size) < bytes)) {
    return truncated(path);
  }
  if (!array.data.reset(bytes)) return out_of_memory();
  if (std::fread(array.data.data(), 1, bytes, file.get()) != bytes) return truncated(path);
  if (std::fgetc(file.get()) != EOF) {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "'%s' holds more data than its shape %s", path,
                      Text().append_shape(array.rank, array.dims).c_str());
  }

  if (layout.big_endian) {
    const std::size_t size = array.dtype == kUnicode ? sizeof(char32_t) : layout.element_size;
    for (std::byte* element = array.data.begin(); element != array.data.end(); element += size) {
      std::reverse(element, element + size);
    }
  }
  return layout.fortran_order ? to_row_major(array, layout.element_size) : INGOT_OK;
}

ingot_status write_npy(const char* path, const ingot_input& tensor) {
  const bool is_unicode = tensor.dtype == kUnicode;
  Text header;
  header.append("{'descr': '<%c%zu', 'fortran_order': False, 'shape': (",
                is_unicode ? 'U' : dtype_kind(tensor.dtype),
                element_size(tensor) / (is_unicode ? sizeof(char32_t) : 1));
  for (std::int32_t axis = 0; axis < tensor.rank; ++axis) {
    header.append("%" PRId64 ", ", tensor.dims[axis]);
  }
  header.append(")}");
  // The data starts at a multiple of 64 bytes.
  std::uint8_t version_and_length[] = {1, 0, 0, 0};
  const std::size_t unpadded = kMagicSize + sizeof version_and_length + std::strlen(header.c_str());
  header.append("%*s\n", static_cast<int>(63 - unpadded % 64), "");
  const std::size_t length = std::strlen(header.c_str());
  version_and_length[2] = static_cast<std::uint8_t>(length);
  version_and_length[3] = static_cast<std::uint8_t>(length >> 8);
  return write_atomically(path, {std::as_bytes(std::span(kMagic, kMagicSize)),
                                 std::as_bytes(std::span(version_and_length)),
                                 std::as_bytes(std::span(header.c_str(), length)),
                                 {static_cast<const std::byte*>(tensor.data), tensor.byte_size}});
}

}  // namespace ingot::runtime
