// Triton's ragged batches. Each request runs alone, as a ragged batch of one.
#pragma once

#include "ingot/tensor.h"
#include "model_config.pb.h"

namespace ingot::server {

/// The batch input that describes a request's input of the shape `source`.
Tensor make_batch_input(inference::BatchInput::Kind kind, DType dtype, const Shape& source);
std::size_t rank_of_batch_input(inference::BatchInput::Kind kind);

/// A batch output in its `declared` shape, whose free axes are as those of `source`.
Tensor scatter_batch_output(const Tensor& output, const TensorSpec& declared, const Shape& source);

}  // namespace ingot::server
