#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>

#include "ingot/format.h"
#include "ingot/runtime.h"
#include "runtime/array.h"

namespace ingot::runtime {

struct TrainingProgram {
  const char* name = nullptr;
  ingot_abi_program entry = nullptr;
  std::uint32_t first_kernel = 0;
  std::span<const ingot_tensor_spec> inputs;
  std::span<const ingot_tensor_spec> outputs;
  std::span<const ingot_file_binding> reads;   ///< One for each input.
  std::span<const ingot_file_binding> writes;  ///< One for each output.
};

struct StateTensor {
  const ingot_tensor_spec* spec = nullptr;
  std::uint32_t kind = 0;
  std::uint64_t file_offset = 0;  ///< Among the first values.

  std::size_t bytes = 0;
  /// In a trainer's blocks of state, and for a weight in those of gradients too.
  std::size_t offset = 0;
  bool has_gradient = false;
};

struct Stash {
  const ingot_tensor_spec* spec = nullptr;  ///< As it is written.
  /// How many micro-batches' values may be alive at once while stages overlap.
  std::size_t depth = 0;
};

/// What a file says about training. It views the executable, and is empty if that does not train.
///
/// A pass is one of the programs that a micro-batch goes through, numbered from 0 in that order.
struct TrainingPlan {
  /// Once the loader has copied in what the file `name` says, checks it against the rules of
  /// <ingot/format.h> and works out the rest.
  ingot_status complete(const char* name);

  [[nodiscard]] bool trains() const { return stage_count > 0; }
  [[nodiscard]] std::size_t pass_count() const { return 2 * stage_count - 1; }
  [[nodiscard]] std::size_t stage_of(std::size_t pass) const {
    return std::min(pass, pass_count() - 1 - pass);
  }
  [[nodiscard]] const TrainingProgram& main() const { return programs[0]; }
  [[nodiscard]] const TrainingProgram& pass(std::size_t index) const { return programs[index + 1]; }
  [[nodiscard]] const TrainingProgram& update() const { return programs[programs.size() - 1]; }

  const char* identity = nullptr;
  std::size_t stage_count = 0;
  std::size_t accumulation_factor = 0;
  Array<TrainingProgram> programs;
  Array<StateTensor> state;
  Array<Stash> stashes;
  std::span<const std::byte> first_values;

  std::size_t input_count = 0;  ///< The model's, with which those of "main" begin.
  /// A block of state has the weights and statistics in its first `model_bytes`, and then the
  /// optimiser's tensors. Each is padded to a multiple of INGOT_ALIGNMENT.
  std::size_t model_bytes = 0;
  std::size_t state_bytes = 0;
};

/// The shape of INGOT_ROLE_RANDOM.
inline constexpr std::int64_t kRandomDims[] = {2};

}  // namespace ingot::runtime
