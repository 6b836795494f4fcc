#include "server/repository/reshape.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.h"

#include "server/scheduling/scheduler_front.h"
#include "server/tensor_specs.h"

namespace ingot::server {
namespace {

/// The shapes behind the scheduler of those tensors that have two, by index.
using InnerSpecs = std::map<std::size_t, TensorSpec>;

InnerSpecs differing(const std::vector<TensorSpec>& outer, const std::vector<TensorSpec>& inner) {
  InnerSpecs specs;
  for (std::size_t i = 0; i < outer.size(); ++i) {
    if (!std::ranges::equal(outer[i].shape, inner[i].shape, {}, &Extent::size, &Extent::size)) {
      specs[i] = inner[i];
    }
  }
  return specs;
}

void reshape_outputs(const Request& request, const InnerSpecs& inner, Tensors& outputs) {
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const auto found = inner.find(request.outputs[i]);
    std::optional<Tensor>& output = outputs[i];
    if (found == inner.end() || !output) continue;
    output = reshape(*output, found->second, request.model->outputs[found->first]);
  }
}

class Reshaper final : public SchedulerFront {
 public:
  Reshaper(std::shared_ptr<Scheduler> scheduler, InnerSpecs inputs, InnerSpecs outputs)
      : SchedulerFront(std::move(scheduler)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)) {}

  void enqueue(Job job) override {
    Request request = job.request();
    try {
      for (const auto& [index, spec] : inputs_) {
        std::optional<Tensor>& input = request.inputs[index];
        if (input) input = reshape(*input, request.model->inputs[index], spec);
      }
    } catch (const Error& error) {
      return job.fail(error);
    }
    // The job's request keeps its model alive, and so this.
    auto sink = [this, outer = std::make_shared<Job>(std::move(job))](const Request&,
                                                                      Response response) {
      try {
        reshape_outputs(outer->request(), outputs_, response.outputs);
      } catch (...) {
        response = {.error = current_error()};
      }
      outer->respond(std::move(response));
    };
    behind().enqueue(Job(std::move(request), std::move(sink)));
  }

 private:
  const InnerSpecs inputs_;
  const InnerSpecs outputs_;
};

}  // namespace

Tensor reshape(const Tensor& tensor, const TensorSpec& from, const TensorSpec& to) {
  if (!fits(tensor.shape(), from.shape)) {
    fail(Code::kInternal, "'{}' has the shape [{}], but its reshape needs {}", from.name,
         fmt::join(tensor.shape(), ", "), to_string(from.shape));
  }
  Shape shape(to.shape.size());
  std::size_t next = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = to.shape[axis].size;
    if (shape[axis] != Extent::kFree) continue;
    while (from.shape[next].size != Extent::kFree) ++next;
    shape[axis] = tensor.shape()[next++];
  }
  return tensor.reshaped(std::move(shape));
}

std::shared_ptr<Scheduler> with_reshapes(std::shared_ptr<Scheduler> scheduler, const Model& model,
                                         const std::vector<TensorSpec>& inputs,
                                         const std::vector<TensorSpec>& outputs) {
  InnerSpecs inner_inputs = differing(model.inputs, inputs);
  InnerSpecs inner_outputs = differing(model.outputs, outputs);
  if (inner_inputs.empty() && inner_outputs.empty()) return scheduler;
  return std::make_shared<Reshaper>(std::move(scheduler), std::move(inner_inputs),
                                    std::move(inner_outputs));
}

}  // namespace ingot::server
