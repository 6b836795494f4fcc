#include "cli/flag_values.h"

#include <strings.h>

#include <algorithm>
#include <filesystem>
#include <optional>

#include "cli/npy_tensor.h"
#include "core/fail.h"
#include "core/parse_whole.h"
#include "engine/status.h"

namespace ingot::cli {
namespace {

template <typename T>
std::optional<T> parse_element(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  if constexpr (std::is_same_v<T, bool>) {
    if (strcasecmp(std::string(text).c_str(), "true") == 0) return true;
    if (strcasecmp(std::string(text).c_str(), "false") == 0) return false;
    return {};
  } else {
    T value{};
    return parse_whole(text, value) ? std::optional(value) : std::nullopt;
  }
}

template <typename T>
std::optional<std::vector<T>> parse_list(std::string_view text) {
  std::vector<T> values;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    const std::optional<T> value = parse_element<T>(text.substr(start, end - start));
    if (!value) return {};
    values.push_back(*value);
    start = end + 1;
  }
  return values;
}

template <typename T>
std::optional<Tensor> parse_tensor(std::string_view text, DType dtype) {
  const auto values = parse_list<T>(text);
  if (!values) return {};
  Tensor tensor(dtype, values->size() == 1 ? Shape{} : Shape{std::ssize(*values)});
  std::ranges::copy(*values, tensor.elements<T>().begin());
  return tensor;
}

}  // namespace

std::int64_t parse_integer(std::string_view text) {
  if (const auto value = parse_element<std::int64_t>(text)) return *value;
  fail(Code::kInvalidArgument, "expected an integer, got '{}'", text);
}

Shape parse_shape(std::string_view text) {
  if (text.empty()) return {};
  if (auto shape = parse_list<std::int64_t>(text)) return *shape;
  fail(Code::kInvalidArgument, "expected integers such as 1,3,-1,-1, got '{}'", text);
}

Tensor parse_constant(std::string_view text) {
  if (auto tensor = parse_tensor<bool>(text, DType::kBool)) return *tensor;
  if (auto tensor = parse_tensor<std::int64_t>(text, DType::kInt64)) return *tensor;
  if (auto tensor = parse_tensor<std::uint64_t>(text, DType::kUInt64)) return *tensor;
  if (auto tensor = parse_tensor<double>(text, DType::kFloat64)) return *tensor;
  const std::filesystem::path path(text);
  if (strcasecmp(path.extension().c_str(), ".npy") != 0) {
    fail(Code::kInvalidArgument, "expected numbers, true, false or an .npy file, got '{}'", text);
  }
  runtime::NpyArray array;
  check(runtime::read_npy(path.c_str(), array));
  return to_tensor(std::move(array));
}

}  // namespace ingot::cli
