// Losses, spelt in operators that both Ingot and other runtimes have.
#include <algorithm>
#include <cmath>
#include <limits>

#include "graph/scalar.h"
#include "ingot/builder.h"
#include "onnx/builder/draft.h"
#include "onnx/node.h"

namespace ingot {
namespace {

using onnx::Draft;
using onnx::Integers;

/// Adds the nodes of one loss. Its constants are nodes too, as weights would be trained.
class LossWriter {
 public:
  LossWriter(Draft& draft, const std::string& x) : draft_(&draft), x_(x), dtype_(dtype_of(x)) {
    if (!is_float(dtype_)) {
      fail(Code::kInvalidArgument, "'{}' must hold floats, but is {}", x, name_of(dtype_));
    }
  }

  std::string difference(const std::string& target) {
    if (target.empty()) return x_;
    expect_shape(target, draft_->tensor(x_).type.shape);
    return op("Sub", {x_, target});
  }

  std::string cross_entropies(const std::string& labels) {
    // Before it, LogSoftmax takes all the later axes together.
    constexpr std::int64_t kOldestOpset = 13;
    if (draft_->opset() < kOldestOpset) {
      fail(Code::kInvalidArgument, "it needs opset {}, and the builder's is {}", kOldestOpset,
           draft_->opset());
    }
    auto shape = draft_->tensor(x_).type.shape;
    if (!shape || shape->empty()) {
      fail(Code::kInvalidArgument, "'{}' must be known to have an axis of classes", x_);
    }
    const std::int64_t axis = shape->size() == 1 ? 0 : 1;
    const std::string logs = op("LogSoftmax", {x_}, {{"axis", axis}});
    const std::string axes = op("Constant", {}, {{"value", Integers{axis}}});
    if (is_float(dtype_of(labels))) {
      expect_shape(labels, shape);
      return op("Neg", {op("ReduceSum", {op("Mul", {logs, labels}), axes}, {{"keepdims", 0}})});
    }
    shape->erase(shape->begin() + axis);
    expect_shape(labels, shape);
    const std::string indices = op("Unsqueeze", {class_numbers(labels), axes});
    const std::string picked = op("GatherElements", {logs, indices}, {{"axis", axis}});
    return op("Neg", {op("Squeeze", {picked, axes})});
  }

  std::string finish(const std::string& terms, const LossOptions& options) {
    const graph::Scalar scale = graph::Scalar::from_real(dtype_, options.scale);
    if (!std::isfinite(scale.to_double())) {
      fail(Code::kInvalidArgument, "the scale {} is not a finite {}", options.scale,
           name_of(dtype_));
    }
    const bool scaled = options.scale != 1;
    const std::string name = scaled ? "" : options.name;
    std::string loss = options.reduction == Reduction::kNone
                           ? op("Identity", {terms}, {}, name)
                           : op(options.reduction == Reduction::kSum ? "ReduceSum" : "ReduceMean",
                                {terms}, {{"keepdims", 0}}, name);
    if (scaled) {
      const Tensor factor(dtype_, {});
      graph::store(factor, 0, scale);
      loss = op("Mul", {loss, op("Constant", {}, {{"value", factor}})}, {}, options.name);
    }
    draft_->mark_loss(loss);
    return loss;
  }

  std::string op(std::string_view type, const Draft::Names& inputs,
                 const Builder::Attributes& attributes = {}, const std::string& name = {}) {
    const onnx::Signature& signature = onnx::find_signature(type, draft_->opset());
    return draft_->add_node(signature, inputs, attributes, {}, name).front();
  }

 private:
  [[nodiscard]] DType dtype_of(const std::string& name) const {
    if (const auto dtype = dtype_from_number(draft_->tensor(name).type.element)) return *dtype;
    fail(Code::kInvalidArgument, "'{}' is not known to hold numbers. Cast it first", name);
  }

  /// Broadcasting a column against a row would give a plausible but wrong loss.
  void expect_shape(const std::string& name, const std::optional<graph::Dims>& expected) const {
    const auto& shape = draft_->tensor(name).type.shape;
    const auto may_match = [](const graph::Dim& a, const graph::Dim& b) {
      return (a - b).constant().value_or(0) == 0;
    };
    if (!shape || !expected || std::ranges::equal(*shape, *expected, may_match)) return;
    fail(Code::kInvalidArgument, "'{}' has the shape {}, but must have {} to match '{}'", name,
         graph::to_string(*shape), graph::to_string(*expected), x_);
  }

  /// ONNX counts a negative index from the end. This moves it out of range, so that the run fails.
  std::string class_numbers(const std::string& labels) {
    const std::string wide = op("Cast", {labels}, {{"to", DType::kInt64}});
    const std::string negative = op("Less", {wide, op("Constant", {}, {{"value", 0}})});
    const std::string no_class =
        op("Constant", {}, {{"value", std::numeric_limits<std::int32_t>::max()}});
    return op("Where", {negative, no_class, wide});
  }

  Draft* draft_;
  std::string x_;
  DType dtype_;
};

}  // namespace

std::string Builder::l1_loss(const std::string& x, const std::string& target,
                             const LossOptions& options) {
  return draft_->transact("l1_loss", options.name, [&] {
    LossWriter writer(*draft_, x);
    return writer.finish(writer.op("Abs", {writer.difference(target)}), options);
  });
}

std::string Builder::mse_loss(const std::string& x, const std::string& target,
                              const LossOptions& options) {
  return draft_->transact("mse_loss", options.name, [&] {
    LossWriter writer(*draft_, x);
    const std::string difference = writer.difference(target);
    return writer.finish(writer.op("Mul", {difference, difference}), options);
  });
}

std::string Builder::cross_entropy_loss(const std::string& logits, const std::string& labels,
                                        const LossOptions& options) {
  return draft_->transact("cross_entropy_loss", options.name, [&] {
    LossWriter writer(*draft_, logits);
    return writer.finish(writer.cross_entropies(labels), options);
  });
}

}  // namespace ingot
