#include "runtime/dtype.h"

#include <array>

#include "ingot/runtime.h"

namespace ingot::runtime {
namespace {

struct Traits {
  const char* name = nullptr;
  std::uint8_t size = 0;
  char kind = '\0';
};

constexpr auto kTraitsByNumber = [] {
  std::array<Traits, INGOT_BFLOAT16 + 1> table;
  table[INGOT_BOOL] = {"bool", 1, 'b'};
  table[INGOT_INT8] = {"int8", 1, 'i'};
  table[INGOT_INT16] = {"int16", 2, 'i'};
  table[INGOT_INT32] = {"int32", 4, 'i'};
  table[INGOT_INT64] = {"int64", 8, 'i'};
  table[INGOT_UINT8] = {"uint8", 1, 'u'};
  table[INGOT_UINT16] = {"uint16", 2, 'u'};
  table[INGOT_UINT32] = {"uint32", 4, 'u'};
  table[INGOT_UINT64] = {"uint64", 8, 'u'};
  table[INGOT_FLOAT16] = {"float16", 2, 'f'};
  table[INGOT_BFLOAT16] = {"bfloat16", 2, 'V'};
  table[INGOT_FLOAT32] = {"float32", 4, 'f'};
  table[INGOT_FLOAT64] = {"float64", 8, 'f'};
  return table;
}();

const Traits& traits(std::int32_t dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  return kTraitsByNumber[index < kTraitsByNumber.size() ? index : 0];
}

}  // namespace

std::optional<std::size_t> tensor_bytes(std::int32_t dtype, std::int32_t rank,
                                        const std::int64_t* dims) {
  std::ptrdiff_t bytes = traits(dtype).size;
  bool empty = false;
  bool overflowed = false;
  for (std::int32_t axis = 0; axis < rank; ++axis) {
    if (dims[axis] < 0 || dims[axis] > INGOT_MAX_EXTENT) return {};
    empty |= dims[axis] == 0;
    overflowed |= __builtin_mul_overflow(bytes, dims[axis], &bytes);
  }
  if (overflowed && !empty) return {};
  return static_cast<std::size_t>(bytes);
}

char dtype_kind(std::int32_t dtype) { return traits(dtype).kind; }

std::int32_t dtype_of_kind(char kind, std::size_t size) {
  for (std::int32_t dtype = 0; dtype <= INGOT_BFLOAT16; ++dtype) {
    if (traits(dtype).kind == kind && traits(dtype).size == size) return dtype;
  }
  return 0;
}

}  // namespace ingot::runtime

const char* ingot_dtype_name(int32_t dtype) { return ingot::runtime::traits(dtype).name; }
size_t ingot_dtype_size(int32_t dtype) { return ingot::runtime::traits(dtype).size; }
