#include "passes/training/update.h"

#include <map>
#include <optional>

#include "graph/notation.h"

namespace ingot::passes {
namespace {

using graph::Builder;
using graph::Type;
using graph::notation::axis_range;
using graph::notation::Expr;

constexpr DType kWide = DType::kFloat64;

/// A float64 scalar, cast once for each dtype of weights. Several kernels then share the cast,
/// which keeps its formula out of their loops.
class Coefficient {
 public:
  explicit Coefficient(Expr value) : value_(value) {}

  Expr like(Expr x) {
    if (!casts_.contains(x.dtype())) casts_.emplace(x.dtype(), value_.cast(x.dtype()));
    return casts_.at(x.dtype());
  }

 private:
  Expr value_;
  std::map<DType, Expr> casts_;
};

class UpdateWriter {
 public:
  UpdateWriter(Program& program, std::vector<StateTensor>& state, const TrainingOptions& options)
      : program_(program),
        builder_(program.module.symbols, program.module.main),
        state_(state),
        learning_rate_(input("learning rate", {kWide}, bind(INGOT_ROLE_LEARNING_RATE))),
        step_(input("step", {DType::kInt64}, bind(INGOT_ROLE_STEP))) {
    for (std::size_t index = 0; index < state.size(); ++index) {
      const auto& [name, type, kind] = state[index];
      if (kind != INGOT_STATE_WEIGHT) continue;
      weights_.push_back({index, input(name, type, bind(INGOT_ROLE_STATE, index)),
                          input(name + ":gradient", type, bind(INGOT_ROLE_GRADIENT, index))});
    }
    measure_gradients(options);
  }

  void operator()(const SGD& sgd) {
    Coefficient rate(learning_rate_);
    for (const Weight& weight : weights_) {
      name_nodes(weight);
      Expr direction = gradient_of(weight, sgd.weight_decay);
      if (sgd.momentum != 0) {
        direction = advance(weight, "momentum",
                            [&](Expr momentum) { return momentum * sgd.momentum + direction; });
      }
      write(weight.index, weight.value - rate.like(direction) * direction);
    }
  }

  void operator()(const Adam& adam) { apply_adam(adam, adam.weight_decay, 0); }
  void operator()(const AdamW& adam) { apply_adam(adam, 0, adam.weight_decay); }

 private:
  struct Weight {
    std::size_t index;
    Expr value;
    Expr gradient;
  };

  Expr input(std::string name, Type type, ingot_file_binding binding) {
    return {builder_, program_.add_input(std::move(name), std::move(type), binding)};
  }

  void write(std::size_t index, Expr value) {
    program_.add_output(state_[index].name, value.value(), bind(INGOT_ROLE_STATE, index));
  }

  void name_nodes(const Weight& weight) {
    builder_.set_sources({"the update of '" + state_[weight.index].name + "'"});
  }

  void measure_gradients(const TrainingOptions& options) {
    builder_.set_sources({"the gradients' norm"});
    Expr squares = learning_rate_.like(0);
    for (const Weight& weight : weights_) {
      // In float32 the square of a finite gradient could overflow.
      const Expr wide = weight.gradient.cast(kWide);
      squares = squares + (wide * wide).sum(axis_range(0, wide.rank())).scalar();
    }
    const bool mean = options.accumulation_reduction == Accumulation::kMean;
    const double share = mean ? 1 / static_cast<double>(options.accumulation_factor) : 1;
    const Expr norm = sqrt(squares) * share;
    program_.add_output("gradient norm", norm.value(), bind(INGOT_ROLE_GRADIENT_NORM));
    if (options.max_grad_norm) {
      constexpr double kGuard = 1e-6;  // As in PyTorch's clip_grad_norm_.
      scale_.emplace(min(*options.max_grad_norm / (norm + kGuard), 1) * share);
    } else if (share != 1) {
      scale_.emplace(norm.like(share));
    }
  }

  /// Call it for each kernel that needs it: what two share would be written to memory.
  Expr gradient_of(const Weight& weight, double decay) {
    const Expr scaled = scale_ ? weight.gradient * scale_->like(weight.gradient) : weight.gradient;
    return decay == 0 ? scaled : scaled + weight.value * decay;
  }

  /// Adds a tensor of the optimiser's for `weight`, and returns its next value.
  template <typename Next>
  Expr advance(const Weight& weight, const char* suffix, const Next& next) {
    const std::size_t index = state_.size();
    const StateTensor own{state_[weight.index].name + ":" + suffix, state_[weight.index].type,
                          INGOT_STATE_OPTIMIZER};
    state_.push_back(own);
    const Expr value = next(input(own.name, own.type, bind(INGOT_ROLE_STATE, index)));
    write(index, value);
    return value;
  }

  void apply_adam(const auto& adam, double gradient_decay, double weight_decay) {
    const Expr step = step_.cast(kWide);
    Coefficient step_size(learning_rate_ / (1 - pow(adam.beta1, step)));
    Coefficient correction(1 / sqrt(1 - pow(adam.beta2, step)));
    Coefficient shrinkage(1 - learning_rate_ * weight_decay);
    for (const Weight& weight : weights_) {
      name_nodes(weight);
      const Expr mean = advance(weight, "exp_avg", [&](Expr before) {
        return before + (gradient_of(weight, gradient_decay) - before) * (1 - adam.beta1);
      });
      const Expr square = advance(weight, "exp_avg_sq", [&](Expr before) {
        const Expr gradient = gradient_of(weight, gradient_decay);
        return before * adam.beta2 + gradient * (1 - adam.beta2) * gradient;
      });
      const Expr kept = weight_decay == 0 ? weight.value : weight.value * shrinkage.like(mean);
      write(weight.index,
            kept - step_size.like(mean) * mean / (sqrt(square) * correction.like(mean) + adam.eps));
    }
  }

  Program& program_;
  Builder builder_;
  std::vector<StateTensor>& state_;
  Expr learning_rate_;
  Expr step_;
  std::vector<Weight> weights_;
  std::optional<Coefficient> scale_;  ///< Of every gradient; nothing for 1.
};

}  // namespace

Program make_update(std::vector<StateTensor>& state, const TrainingOptions& options) {
  Program program{.name = "update"};
  std::visit(UpdateWriter(program, state, options), options.optimizer);
  return program;
}

}  // namespace ingot::passes
