#include "server/backends/named_outputs.h"

#include <algorithm>
#include <ranges>
#include <string_view>
#include <utility>

#include "core/fail.h"
#include "server/model.h"
#include "server/protocol/datatype.h"
#include "server/tensor_specs.h"

namespace ingot::server {
namespace {

void check_output(const Request& request, std::span<const TensorSpec> declared,
                  const NamedTensor& output) {
  const Model& model = *request.model;
  const auto spec = std::ranges::find(declared, output.name, &TensorSpec::name);
  if (spec == declared.end()) {
    fail(Code::kInternal,
         "model '{}' returned the output '{}', which it does not declare: expected one of '{}'",
         model.name, output.name,
         fmt::join(std::views::transform(declared, &TensorSpec::name), "', '"));
  }
  const Tensor& tensor = output.tensor;
  if (tensor.dtype() != spec->dtype) {
    fail(Code::kInternal, "model '{}', output '{}': expected the datatype {}, got {}", model.name,
         output.name, datatype_of(spec->dtype), datatype_of(tensor.dtype()));
  }
  if (!fits(tensor.shape(), spec->shape)) {
    fail(Code::kInternal, "model '{}', output '{}': expected the shape {}, got [{}]", model.name,
         output.name, to_string(spec->shape), fmt::join(tensor.shape(), ", "));
  }
  if (model.max_batch_size > 0 && !model.decoupled && tensor.shape().at(0) != rows_of(request)) {
    fail(Code::kInternal, "model '{}', output '{}': expected {} rows, as the request has, got {}",
         model.name, output.name, rows_of(request), tensor.shape()[0]);
  }
}

}  // namespace

Tensors arrange_outputs(const Request& request, std::span<const TensorSpec> declared,
                        std::vector<NamedTensor> outputs, OutputCheck check) {
  const Model& model = *request.model;
  if (model.decoupled && outputs.empty()) return {};
  const auto name_at = [&](std::size_t index) -> std::string_view { return declared[index].name; };

  Tensors arranged(request.outputs.size());
  for (NamedTensor& output : outputs) {
    if (check == OutputCheck::kStrict) check_output(request, declared, output);
    const auto wanted = std::ranges::find(request.outputs, std::string_view(output.name), name_at);
    if (wanted == request.outputs.end()) continue;
    std::optional<Tensor>& place = arranged[wanted - request.outputs.begin()];
    if (place) {
      fail(Code::kInternal, "model '{}' returned the output '{}' twice in one response", model.name,
           output.name);
    }
    place = std::move(output.tensor);
  }
  if (check == OutputCheck::kLenient || model.decoupled) return arranged;
  for (std::size_t i = 0; i < arranged.size(); ++i) {
    if (arranged[i]) continue;
    fail(Code::kInternal, "model '{}' did not return the output '{}', which the request asks for",
         model.name, name_at(request.outputs[i]));
  }
  return arranged;
}

}  // namespace ingot::server
