#include "engine/training_checks.h"

#include <algorithm>
#include <cmath>

#include "core/fail.h"
#include "core/overloaded.h"

namespace ingot {
namespace {

constexpr std::int64_t kMostMicroBatches = 1 << 20;
constexpr std::int64_t kMostStages = 256;

void expect(bool holds, std::string_view place, std::string_view expected, double value) {
  if (holds && std::isfinite(value)) return;
  fail(Code::kInvalidArgument, "{}: expected {}, got {}", place, expected, value);
}

void check_not_negative(std::string_view place, double value) {
  expect(value >= 0, place, "a finite number that is not negative", value);
}

void check_positive(std::string_view place, double value) {
  expect(value > 0, place, "a finite, positive number", value);
}

void check_fraction(std::string_view place, double value) {
  expect(value >= 0 && value < 1, place, "a number that is at least 0 and less than 1", value);
}

void check_count(std::string_view place, std::int64_t count, std::int64_t most) {
  if (count >= 1 && count <= most) return;
  fail(Code::kInvalidArgument, "{}: expected a number from 1 to {}, got {}", place, most, count);
}

}  // namespace

void check_learning_rate(std::string_view place, double learning_rate) {
  check_not_negative(place, learning_rate);
}

void check_optimizer(const Optimizer& optimizer) {
  std::visit(
      [](const auto& any) {
        check_learning_rate("lr", any.lr);
        check_not_negative("weight_decay", any.weight_decay);
      },
      optimizer);
  std::visit(Overloaded{[](const SGD& sgd) { check_fraction("momentum", sgd.momentum); },
                        [](const auto& adam) {
                          check_fraction("betas[0]", adam.beta1);
                          check_fraction("betas[1]", adam.beta2);
                          // With 0, a gradient of 0 would turn its weight into NaN.
                          check_positive("eps", adam.eps);
                        }},
             optimizer);
}

TrainingOptions checked(TrainingOptions options) {
  if (options.loss.empty()) {
    fail(Code::kInvalidArgument, "loss: expected the name of a tensor, got an empty one");
  }
  check_optimizer(options.optimizer);
  if (options.max_grad_norm) check_positive("max_grad_norm", *options.max_grad_norm);
  check_count("accumulation_factor", options.accumulation_factor, kMostMicroBatches);
  if (options.stages) {
    check_count("stages", *options.stages, kMostStages);
    if (!options.pipelining && options.recompute != Recompute::kPipeline) {
      fail(Code::kInvalidArgument,
           "stages: nothing would use them. Turn on pipelining, set recompute to 'pipeline', or "
           "leave them out");
    }
  }
  if (auto& names = options.trainable) {
    if (names->empty()) {
      fail(Code::kInvalidArgument,
           "trainable: expected at least one name. Leave it out to train every weight");
    }
    std::ranges::sort(*names);
    const auto repeats = std::ranges::unique(*names);
    names->erase(repeats.begin(), repeats.end());
  }
  return options;
}

}  // namespace ingot
