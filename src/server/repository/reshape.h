// A configuration's `reshape`: clients see one shape, and the model another.
#pragma once

#include <memory>
#include <vector>

#include "server/model.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// `tensor`, which has the shape of `from`, in that of `to`. Free axes keep their sizes, in order.
Tensor reshape(const Tensor& tensor, const TensorSpec& from, const TensorSpec& to);

/// Lets `scheduler` take and give the tensors of `model` in the shapes that `inputs` and `outputs`
/// begin with. If those are the model's own, the result is `scheduler` itself.
std::shared_ptr<Scheduler> with_reshapes(std::shared_ptr<Scheduler> scheduler, const Model& model,
                                         const std::vector<TensorSpec>& inputs,
                                         const std::vector<TensorSpec>& outputs);

}  // namespace ingot::server
