// What a user's words for a target mean.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/target_table.h"

namespace ingot {

struct Target {
  std::string name;  ///< In one spelling, which parses to this same target.
  std::string_view os;
  Arch arch;
  const Level* level;
  const Cpu* cpu = nullptr;  ///< To tune for; null for any of the level.
  std::string_view accelerator;
  /// Says what was asked for and will not be used, such as the accelerator.
  std::vector<std::string> warnings;
};

/// Takes a name, settings, or both, with commas between: "rasp3b", "ml_c5,mattr=-avx512f" or
/// "os=android,arch=arm64,mcpu=cortex-a76". Names ignore letter case, and '-', '_' and '.' are the
/// same in them. "host" stands for the target `host`. Throws for what is unknown, with the nearest
/// names, and for what cannot be served, with the reason.
Target parse_target(std::string_view text, std::string_view host = {});

}  // namespace ingot
