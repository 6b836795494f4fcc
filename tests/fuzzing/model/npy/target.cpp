// An .npy file, read and compared as ingot-run does for --expect.
#include <cstdint>

#include "../harness.h"
#include "runtime/dtype.h"
#include "runtime/tool/npy.h"
#include "runtime/tool/unicode.h"
#include "runtime/tool/values.h"

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ingot::fuzzing;
  using namespace ingot::runtime;
  const MemoryFile file({reinterpret_cast<const char*>(data), size});
  NpyArray array;
  const ingot_status status = read_npy(file.path().c_str(), array, /*allow_unicode=*/true);
  if (status != INGOT_OK) {
    expect(status == INGOT_INVALID_ARGUMENT || status == INGOT_UNSUPPORTED, ingot_error_message());
    return 0;
  }
  const ingot_input tensor = array.view();
  const auto count = tensor_bytes(INGOT_UINT8, tensor.rank, tensor.dims);
  expect(count && *count * element_size(tensor) == tensor.byte_size, "the data misses its shape");
  expect(tensor.byte_size < size, "there is more data than the file held");
  expect(compare("x", tensor, tensor) == INGOT_OK, "the array differs from itself");
  if (tensor.dtype == kUnicode && *count > 0) {
    expect(quoted(string_at(tensor, *count - 1)).c_str()[0] == '\'', "a string is not quoted");
  }
  return 0;
}
