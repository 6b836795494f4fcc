#include "ingot/builder.h"

#include "core/fail.h"
#include "onnx/builder/draft.h"

namespace ingot {

Builder::Builder(std::int64_t opset) : draft_(std::make_unique<onnx::Draft>(opset)) {}
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

std::string Builder::input(const std::string& name, DType dtype,
                           const std::vector<Dimension>& shape) {
  return draft_->transact("input", name, [&] { return draft_->add_input(name, dtype, shape); });
}

std::string Builder::weight(const std::string& name, const Tensor& value) {
  return draft_->transact("weight", name, [&] { return draft_->add_weight(name, value); });
}

std::string Builder::op(std::string_view type, const std::vector<std::string>& inputs,
                        const Attributes& attributes, const std::string& name) {
  const onnx::Signature& signature = onnx::find_signature(type, draft_->opset());
  return draft_->transact(type, name, [&] {
    const auto outputs = draft_->add_node(signature, inputs, attributes, {}, name);
    if (outputs.size() == 1) return outputs.front();
    fail(Code::kInvalidArgument, "it has {} outputs, so add it with op_outputs", outputs.size());
  });
}

std::vector<std::string> Builder::op_outputs(std::string_view type,
                                             const std::vector<std::string>& inputs,
                                             const Attributes& attributes, const Outputs& outputs,
                                             const std::string& name) {
  const onnx::Signature& signature = onnx::find_signature(type, draft_->opset());
  return draft_->transact(
      type, name, [&] { return draft_->add_node(signature, inputs, attributes, outputs, name); });
}

Builder::Stage Builder::stage(std::int64_t number) {
  if (number < 0) fail(Code::kInvalidArgument, "stages count from 0, so {} is not one", number);
  return {*draft_, number};
}

Builder::Stage::Stage(onnx::Draft& draft, std::int64_t number)
    : draft_(&draft), outer_(draft.set_stage(number)) {}

Builder::Stage::~Stage() { draft_->set_stage(outer_); }

void Builder::output(const std::string& name, std::optional<DType> dtype,
                     const std::optional<std::vector<Dimension>>& shape) {
  draft_->transact("output", name, [&] { draft_->declare_output(name, dtype, shape); });
}

std::vector<std::byte> Builder::model() const { return draft_->serialize(); }

}  // namespace ingot
