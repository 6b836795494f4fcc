#include "server/protocol/request_builder.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

#include "core/fail.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

std::size_t index_of(std::string_view name, const std::vector<TensorSpec>& specs,
                     std::string_view role, const Model& model) {
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  if (found == specs.end()) {
    fail(Code::kInvalidArgument, "model '{}' has no {} '{}': expected one of '{}'", model.name,
         role, name, fmt::join(std::views::transform(specs, &TensorSpec::name), "', '"));
  }
  return found - specs.begin();
}

void check_shape(const TensorSpec& spec, const Shape& shape) {
  if (shape.size() != spec.shape.size()) {
    fail(Code::kInvalidArgument, "input '{}': expected rank {}, shape {}; got rank {}, shape [{}]",
         spec.name, spec.shape.size(), to_string(spec.shape), shape.size(), fmt::join(shape, ", "));
  }
  const auto fits = [](std::int64_t size, const Extent& extent) {
    return extent.size == Extent::kFree ? size >= 0 : size == extent.size;
  };
  if (!std::ranges::equal(shape, spec.shape, fits)) {
    fail(Code::kInvalidArgument, "input '{}': expected the shape {}, got [{}]", spec.name,
         to_string(spec.shape), fmt::join(shape, ", "));
  }
}

/// False, 0 and "" are how clients say that they do not use a feature.
bool is_set(const Parameter& value) {
  return std::visit([]<typename T>(const T& held) { return held != T{}; }, value);
}

Clock::time_point deadline_after(std::uint64_t microseconds) {
  // Longer ones would overflow the clock.
  constexpr std::chrono::microseconds kForever = std::chrono::years(100);
  if (microseconds == 0 || std::cmp_greater(microseconds, kForever.count())) {
    return Clock::time_point::max();
  }
  return Clock::now() + std::chrono::microseconds(microseconds);
}

}  // namespace

RequestBuilder::RequestBuilder(std::shared_ptr<const Model> model, CancellationToken cancellation)
    : request_{.model = std::move(model), .cancellation = std::move(cancellation)},
      declared_(request_.model->inputs.size()) {
  request_.inputs.resize(declared_.size());
}

void RequestBuilder::set_parameter(std::string_view key, const Parameter& value) {
  if (key == "timeout") {
    request_.deadline = deadline_after(as_count(key, value));
  } else if (key == "sequence_id" || key == "sequence_start" || key == "sequence_end") {
    if (is_set(value)) {
      fail(Code::kUnsupported, "sequences are not supported: send the request without '{}'", key);
    }
  } else if (key.starts_with("triton_")) {
    fail(Code::kInvalidArgument, "the parameter '{}' is refused: 'triton_' names are reserved",
         key);
  }
  // As under Triton, `priority` means nothing to a model without priority levels, nor do custom
  // parameters to a compiled one.
}

std::size_t RequestBuilder::declare_input(std::string_view name, std::string_view datatype,
                                          const Shape& shape) {
  const std::size_t index = index_of(name, model().inputs, "input", model());
  const TensorSpec& spec = model().inputs[index];
  if (declared_[index]) fail(Code::kInvalidArgument, "input '{}' is given twice", name);
  if (datatype != datatype_of(spec.dtype)) {
    fail(Code::kInvalidArgument, "input '{}': expected the datatype {}, got {}", name,
         datatype_of(spec.dtype), datatype);
  }
  check_shape(spec, shape);
  declared_[index] = true;
  return index;
}

void RequestBuilder::set_raw_input(std::size_t index, Shape shape,
                                   std::span<const std::byte> bytes) {
  const TensorSpec& spec = model().inputs[index];
  const std::size_t expected = byte_size(spec.dtype, shape);
  if (bytes.size() != expected) {
    fail(Code::kInvalidArgument, "input '{}': expected {} bytes for {} of shape [{}], got {}",
         spec.name, expected, datatype_of(spec.dtype), fmt::join(shape, ", "), bytes.size());
  }
  Tensor tensor(spec.dtype, std::move(shape));
  std::ranges::copy(bytes, tensor.data());
  set_input(index, std::move(tensor));
}

void RequestBuilder::request_output(std::string_view name) {
  const std::size_t index = index_of(name, model().outputs, "output", model());
  if (std::ranges::count(request_.outputs, index) > 0) {
    fail(Code::kInvalidArgument, "output '{}' is requested twice", name);
  }
  request_.outputs.push_back(index);
}

Request RequestBuilder::finish() && {
  std::vector<std::string_view> missing;
  for (std::size_t i = 0; i < declared_.size(); ++i) {
    if (!declared_[i]) missing.push_back(model().inputs[i].name);
  }
  if (!missing.empty()) {
    fail(Code::kInvalidArgument, "model '{}': expected {} inputs, got {}; missing '{}'",
         model().name, declared_.size(), declared_.size() - missing.size(),
         fmt::join(missing, "', '"));
  }
  if (request_.outputs.empty()) {
    request_.outputs.resize(model().outputs.size());
    std::iota(request_.outputs.begin(), request_.outputs.end(), 0);
  }
  return std::move(request_);
}

void check_tensor_parameter(std::string_view key, const Parameter& value) {
  if (key.starts_with("shared_memory_")) {
    fail(Code::kUnsupported, "shared memory is not supported: send the request without '{}'", key);
  }
  if (key == "classification" && is_set(value)) {
    fail(Code::kUnsupported, "classification is not supported: ask for the output as it is");
  }
}

bool as_flag(std::string_view key, const Parameter& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag;
  fail(Code::kInvalidArgument, "the parameter '{}' must be true or false", key);
}

std::uint64_t as_count(std::string_view key, const Parameter& value) {
  if (const auto* count = std::get_if<std::uint64_t>(&value)) return *count;
  fail(Code::kInvalidArgument, "the parameter '{}' must be an integer, 0 or more", key);
}

}  // namespace ingot::server
