#include "server/scheduling/sequence_request.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "server/model.h"
#include "server/protocol/datatype.h"
#include "server/scheduling/tensor_copy.h"

namespace ingot::server {
namespace {

[[noreturn]] void refuse_id(const Request& request, const ControlInput& control) {
  fail(Code::kInvalidArgument, "{} has a {} as its ID that the {} control input '{}' cannot hold",
       describe_sequence_request(request),
       std::holds_alternative<std::string>(request.sequence->id) ? "string" : "number",
       datatype_of(control.dtype), control.name);
}

template <typename T>
Tensor numeric_id(const Request& request, const ControlInput& control) {
  const auto* number = std::get_if<std::uint64_t>(&request.sequence->id);
  if (number == nullptr || !std::in_range<T>(*number)) refuse_id(request, control);
  Tensor tensor(control.dtype, {1});
  tensor.elements<T>()[0] = static_cast<T>(*number);
  return tensor;
}

Tensor id_value(const Request& request, const ControlInput& control) {
  switch (control.dtype) {
    case DType::kInt32:
      return numeric_id<std::int32_t>(request, control);
    case DType::kInt64:
      return numeric_id<std::int64_t>(request, control);
    case DType::kUInt32:
      return numeric_id<std::uint32_t>(request, control);
    case DType::kUInt64:
      return numeric_id<std::uint64_t>(request, control);
    default:
      break;
  }
  const auto* text = std::get_if<std::string>(&request.sequence->id);
  if (text == nullptr || control.dtype != DType::kBytes) refuse_id(request, control);
  const std::string_view view = *text;
  return Tensor::of_bytes({1}, {&view, 1});
}

Tensor control_value(const Request& request, const ControlInput& control) {
  const auto flag = [&](bool value) { return control.false_and_true.rows(value ? 1 : 0, 1); };
  switch (control.kind) {
    case ControlInput::Kind::kStart:
      return flag(request.sequence->start);
    case ControlInput::Kind::kEnd:
      return flag(request.sequence->end);
    case ControlInput::Kind::kReady:
      // A batch has no empty rows.
      return flag(true);
    case ControlInput::Kind::kSequenceId:
      break;
  }
  return id_value(request, control);
}

}  // namespace

std::string describe_sequence_request(const Request& request) {
  return fmt::format(
      "inference request for sequence {} to model '{}'",
      std::visit([](const auto& id) { return fmt::to_string(id); }, request.sequence->id),
      request.model->name);
}

// The first two messages are in Triton's words, which clients match.
void check_sequence_request(const Request& request, const SequencePolicy& policy) {
  if (rows_of(request) != 1) {
    fail(Code::kInvalidArgument,
         "inference request to model '{}' must specify batch-size 1 due to requirements of "
         "sequence batcher",
         request.model->name);
  }
  if (!request.sequence) {
    fail(Code::kInvalidArgument,
         "inference request to model '{}' must specify a non-zero or non-empty correlation ID",
         request.model->name);
  }
  if (!request.sequence->start) return;
  // Now, and not after the sequence has waited for a place.
  for (const ControlInput& control : policy.controls) {
    if (control.kind == ControlInput::Kind::kSequenceId) id_value(request, control);
  }
}

Request with_controls_and_state(Request request, const SequencePolicy& policy,
                                std::span<const Tensor> state) {
  request.inputs.reserve(request.inputs.size() + policy.controls.size() + state.size());
  for (const ControlInput& control : policy.controls) {
    Tensor value = control_value(request, control);
    if (request.model->max_batch_size > 0) value = value.reshaped({1, 1});
    request.inputs.emplace_back(std::move(value));
  }
  request.inputs.insert(request.inputs.end(), state.begin(), state.end());
  for (const SequenceState& kept : policy.states) {
    if (std::ranges::count(request.outputs, kept.output) == 0) {
      request.outputs.push_back(kept.output);
    }
  }
  return request;
}

void update_state(const Request& request, const Response& response, const SequencePolicy& policy,
                  std::span<Tensor> state) {
  for (std::size_t i = 0; i < state.size(); ++i) {
    const std::size_t position =
        std::ranges::find(request.outputs, policy.states[i].output) - request.outputs.begin();
    if (position < response.outputs.size() && response.outputs[position]) {
      const Tensor& next = *response.outputs[position];
      if (next.dtype() != state[i].dtype()) {
        fail(Code::kInternal, "{} gave the sequence's next state as {}: expected {}",
             describe_sequence_request(request), datatype_of(next.dtype()),
             datatype_of(state[i].dtype()));
      }
      state[i] = own_copy(next);
    } else if (!request.model->decoupled) {
      fail(Code::kInternal, "{} did not give the sequence's next state",
           describe_sequence_request(request));
    }
  }
}

}  // namespace ingot::server
