// The ranges of training's options. What depends on the model is the compiler's to check.
#pragma once

#include <string_view>

#include "ingot/training_options.h"

namespace ingot {

void check_learning_rate(std::string_view place, double learning_rate);
void check_optimizer(const Optimizer& optimizer);

/// `options`, with `trainable` sorted and free of repeats.
TrainingOptions checked(TrainingOptions options);

}  // namespace ingot
