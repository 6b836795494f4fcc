#include "cli/model_file.h"

#include <strings.h>

#include <array>
#include <fstream>
#include <string_view>

namespace ingot::cli {

namespace fs = std::filesystem;

bool is_executable(const fs::path& path) {
  if (strcasecmp(path.extension().c_str(), ".ingot") == 0) return true;
  std::array<char, 4> magic = {};
  if (std::error_code ignored; fs::is_regular_file(path, ignored)) {
    std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  }
  return std::string_view(magic.data(), magic.size()) == "\177ELF";
}

}  // namespace ingot::cli
