#include "ingot/dtype.h"

#include <array>

namespace ingot {
namespace {

enum class Kind : std::uint8_t { kNone, kBool, kSigned, kUnsigned, kFloat };

struct Traits {
  std::string_view name;
  std::size_t size = 0;
  Kind kind = Kind::kNone;
};

constexpr auto kTraitsByNumber = [] {
  std::array<Traits, INGOT_BFLOAT16 + 1> table;
  table[INGOT_BOOL] = {"bool", 1, Kind::kBool};
  table[INGOT_INT8] = {"int8", 1, Kind::kSigned};
  table[INGOT_INT16] = {"int16", 2, Kind::kSigned};
  table[INGOT_INT32] = {"int32", 4, Kind::kSigned};
  table[INGOT_INT64] = {"int64", 8, Kind::kSigned};
  table[INGOT_UINT8] = {"uint8", 1, Kind::kUnsigned};
  table[INGOT_UINT16] = {"uint16", 2, Kind::kUnsigned};
  table[INGOT_UINT32] = {"uint32", 4, Kind::kUnsigned};
  table[INGOT_UINT64] = {"uint64", 8, Kind::kUnsigned};
  table[INGOT_FLOAT16] = {"float16", 2, Kind::kFloat};
  table[INGOT_BFLOAT16] = {"bfloat16", 2, Kind::kFloat};
  table[INGOT_FLOAT32] = {"float32", 4, Kind::kFloat};
  table[INGOT_FLOAT64] = {"float64", 8, Kind::kFloat};
  table[static_cast<int>(DType::kBytes)] = {"bytes", sizeof(std::string_view), Kind::kNone};
  return table;
}();

const Traits& traits(DType dtype) { return kTraitsByNumber.at(static_cast<std::size_t>(dtype)); }

}  // namespace

std::optional<DType> dtype_from_number(int number) {
  const auto index = static_cast<std::size_t>(number);
  if (index >= kTraitsByNumber.size() || kTraitsByNumber[index].kind == Kind::kNone) return {};
  return static_cast<DType>(number);
}

std::string_view name_of(DType dtype) { return traits(dtype).name; }
std::size_t size_of(DType dtype) { return traits(dtype).size; }
bool is_float(DType dtype) { return traits(dtype).kind == Kind::kFloat; }
bool is_signed_integer(DType dtype) { return traits(dtype).kind == Kind::kSigned; }
bool is_unsigned_integer(DType dtype) { return traits(dtype).kind == Kind::kUnsigned; }

}  // namespace ingot
