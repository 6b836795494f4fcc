#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace ingot {

// The optimisers compute what PyTorch's of the same names do.

struct SGD {
  double lr = 0.001;
  double momentum = 0;
  double weight_decay = 0;
};

/// Its weight decay is added to the gradient.
struct Adam {
  double lr = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0;
};

/// Its weight decay shrinks the weights directly.
struct AdamW {
  double lr = 0.001;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double weight_decay = 0.01;
};

using Optimizer = std::variant<SGD, Adam, AdamW>;

enum class Accumulation : std::uint8_t { kSum, kMean };

/// Which activations the backward pass computes again, so that they need not be kept.
enum class Recompute : std::uint8_t {
  kNone,
  kStandard,  ///< All but those at a few cuts through the model.
  kPipeline,  ///< All but what enters each stage.
};

struct TrainingOptions {
  /// The name of a float tensor with one element.
  std::string loss;
  Optimizer optimizer;
  /// If set, the gradients are scaled down together until their norm is at most this.
  std::optional<double> max_grad_norm;
  /// How many micro-batches make one update.
  std::int64_t accumulation_factor = 1;
  Accumulation accumulation_reduction = Accumulation::kSum;
  bool pipelining = false;
  /// How many stages to cut a model into, at most, if it marks none itself. By default 2.
  std::optional<std::int64_t> stages;
  Recompute recompute = Recompute::kNone;
  /// Names of initializers. By default, each of floats that is no scalar and has a gradient.
  std::optional<std::vector<std::string>> trainable;
  /// Of dropout and the other random operators.
  std::uint64_t seed = 0;
};

}  // namespace ingot
