#include "server/scheduling/ensemble_binding.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <utility>

#include "core/fail.h"
#include "server/protocol/datatype.h"
#include "server/tensor_specs.h"

namespace ingot::server {

std::size_t input_index(const Model& model, std::string_view name) {
  return index_of(model, model.inputs, "input", name);
}

std::size_t output_index(const Model& model, std::string_view name) {
  return index_of(model, model.outputs, "output", name);
}

Tensor fit_to(const Model& model, const TensorSpec& spec, Tensor tensor) {
  if (tensor.dtype() == spec.dtype) {
    if (fits(tensor.shape(), spec.shape)) return tensor;
    Shape shape = tensor.shape();
    if (model.max_batch_size > 0) {
      shape.insert(shape.begin(), 1);
    } else if (!shape.empty() && shape[0] == 1) {
      shape.erase(shape.begin());
    }
    if (fits(shape, spec.shape)) return tensor.reshaped(std::move(shape));
  }
  fail(Code::kInvalidArgument, "'{}' of model '{}': expected {} {}, got {} [{}]", spec.name,
       model.name, datatype_of(spec.dtype), to_string(spec.shape), datatype_of(tensor.dtype()),
       fmt::join(tensor.shape(), ", "));
}

void check_inputs(const Request& request) {
  const Model& model = *request.model;
  const bool limits_rows = model.max_batch_size > 0 && !model.splits_requests;
  const std::int64_t rows = rows_of(request);
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const std::optional<Tensor>& input = request.inputs[i];
    if (!input && !model.inputs[i].optional) {
      fail(Code::kInvalidArgument, "model '{}' needs its input '{}', which is missing", model.name,
           model.inputs[i].name);
    }
    if (input && limits_rows && input->shape().at(0) != rows) {
      fail(Code::kInvalidArgument,
           "the input '{}' of model '{}' has a batch size of {}, but another has {}",
           model.inputs[i].name, model.name, input->shape()[0], rows);
    }
  }
  if (limits_rows && rows > model.max_batch_size) {
    fail(Code::kInvalidArgument, "model '{}' takes batches of at most {}, but got one of {}",
         model.name, model.max_batch_size, rows);
  }
}

}  // namespace ingot::server
