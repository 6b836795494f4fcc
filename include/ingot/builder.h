#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ingot/tensor.h"

namespace ingot {

namespace onnx {
class Draft;
}

enum class Reduction : std::uint8_t { kMean, kSum, kNone };

struct LossOptions {
  double scale = 1;
  Reduction reduction = Reduction::kMean;
  std::string name;
};

/// Makes a standard ONNX model, a node at a time.
///
/// Tensors are their names; where a new one's name is empty, it is made up. A mistake throws Error
/// from the call that made it, and leaves the builder as it was. Use from one thread at a time.
class Builder {
 public:
  /// A size, the name of a free dimension, or -1 for a free one with no name.
  using Dimension = std::variant<std::int64_t, std::string>;
  /// A serialised ONNX GraphProto, such as a branch of If. It may use the builder's tensors.
  struct Subgraph {
    std::string bytes;
  };
  /// Converted to the type that the operator expects: an integer serves as a float, say.
  using Attribute =
      std::variant<std::int64_t, double, std::string, DType, Tensor, std::vector<std::int64_t>,
                   std::vector<double>, std::vector<std::string>, Subgraph>;
  using Attributes = std::map<std::string, Attribute>;
  /// Which outputs a node has: those that it must have, the first so many, or these, where an
  /// empty name leaves out an optional one.
  using Outputs = std::variant<std::monostate, std::int64_t, std::vector<std::string>>;

  /// While it lives, new nodes belong to one stage. It must not outlive its builder.
  class [[nodiscard]] Stage {
   public:
    Stage(const Stage&) = delete;
    Stage& operator=(const Stage&) = delete;
    ~Stage();

   private:
    friend class Builder;
    Stage(onnx::Draft& draft, std::int64_t number);

    onnx::Draft* draft_;
    std::optional<std::int64_t> outer_;
  };

  explicit Builder(std::int64_t opset = 21);
  Builder(Builder&&) noexcept;
  Builder& operator=(Builder&&) noexcept;
  ~Builder();

  /// The shape is that of one batch.
  std::string input(const std::string& name, DType dtype, const std::vector<Dimension>& shape);
  /// Copies `value`.
  std::string weight(const std::string& name, const Tensor& value);

  /// Adds an operator of ai.onnx or ai.onnx.ml with one output. An empty name in `inputs` leaves
  /// out an optional input.
  std::string op(std::string_view type, const std::vector<std::string>& inputs,
                 const Attributes& attributes = {}, const std::string& name = {});
  /// The same with any number of outputs. Several take `name` with "_0", "_1"... appended.
  std::vector<std::string> op_outputs(std::string_view type, const std::vector<std::string>& inputs,
                                      const Attributes& attributes = {},
                                      const Outputs& outputs = {}, const std::string& name = {});

  /// Of |x - target| and (x - target)². The target has the shape of `x`, or is empty for zero.
  std::string l1_loss(const std::string& x, const std::string& target = {},
                      const LossOptions& options = {});
  std::string mse_loss(const std::string& x, const std::string& target = {},
                       const LossOptions& options = {});
  /// `logits` is [batch, classes, ...] or [classes]. `labels` holds class numbers and lacks the
  /// axis of classes, or holds probabilities in the shape of `logits`. Needs opset 13.
  std::string cross_entropy_loss(const std::string& logits, const std::string& labels,
                                 const LossOptions& options = {});

  Stage stage(std::int64_t number);

  /// Declares an output. `dtype` and `shape` are needed only where the builder cannot tell them,
  /// after some operators that Ingot does not compile.
  void output(const std::string& name, std::optional<DType> dtype = {},
              const std::optional<std::vector<Dimension>>& shape = {});

  /// The ONNX file's bytes. With no output declared, its outputs are the losses and every result
  /// that no node uses. Building may go on afterwards.
  [[nodiscard]] std::vector<std::byte> model() const;

 private:
  std::unique_ptr<onnx::Draft> draft_;
};

}  // namespace ingot
