// Writes .ingot files straight from <ingot/format.h>, so that the runtime is tested with no
// compiler. Their code jumps to a function of the test.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "ingot/format.h"
#include "ingot/runtime.h"

namespace ingot::runtime {

struct FakeFile {
  /// Takes "x", float32[batch, 2], and returns "y" and "z" of the same type.
  explicit FakeFile(ingot_abi_program program);

  /// Of the code that jumps to the address at `index` in the weights.
  static std::uint64_t entry(std::size_t index) { return 16 * (index + 1); }

  std::uint32_t add_string(const std::string& text);
  /// With a "main" that calls `program`.
  void add_variant(const std::string& target, const std::string& architecture,
                   const std::string& features, ingot_abi_program program);
  [[nodiscard]] std::string bytes() const;

  std::uint32_t format_version = INGOT_FORMAT_VERSION;
  std::string strings = {'\0'};
  std::vector<ingot_file_variant> variants;
  std::vector<std::string> weights;  ///< Each begins with the addresses that the code jumps to.
  std::vector<ingot_file_program> programs;
  std::vector<ingot_file_tensor> tensors;
  std::vector<ingot_file_dim> dims;
  /// Each is written unless it is empty.
  std::vector<ingot_file_label_list> label_lists;
  std::vector<std::int64_t> labels;
  std::vector<ingot_file_training> training;
  std::vector<ingot_file_binding> bindings;
  std::vector<ingot_file_state_tensor> state_tensors;
  std::string state;
};

/// As <ingot/format.h> defines it.
std::uint64_t checksum_of(std::string_view bytes);

/// The outcome of opening some bytes.
struct Opened {
  explicit Opened(const std::string& bytes, const ingot_open_options* options = nullptr);

  ingot_status status;
  std::string message;
  std::shared_ptr<ingot_executable> executable;
};

}  // namespace ingot::runtime
