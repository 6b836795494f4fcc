// Gives an ensemble's tensors to a model by name. A step's model may have been reloaded with any
// signature, so all is checked, and each function throws an Error for what does not fit.
#pragma once

#include <cstddef>
#include <string_view>

#include "server/model.h"
#include "server/request.h"

namespace ingot::server {

std::size_t input_index(const Model& model, std::string_view name);
std::size_t output_index(const Model& model, std::string_view name);

/// `tensor` as `spec`, one of `model`'s, declares it. It gains a batch axis of 1 for a model that
/// batches, or loses one for a model that does not, if that makes it fit.
Tensor fit_to(const Model& model, const TensorSpec& spec, Tensor tensor);

/// That the request has every input that its model needs, and a batch size that it takes.
void check_inputs(const Request& request);

}  // namespace ingot::server
