#include "cli/model_file.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <string>
#include <string_view>

namespace ingot::cli {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

bool is_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

/// Empty for a pipe, which can be read only once.
std::string first_bytes(const fs::path& path) {
  if (!is_file(path)) return {};
  std::array<char, 256> bytes = {};
  std::ifstream file(path, std::ios::binary);
  file.read(bytes.data(), bytes.size());
  return {bytes.data(), static_cast<std::size_t>(file.gcount())};
}

/// A node, its length, its name and its operator.
bool is_frozen_graph(std::string_view start) {
  if (!start.starts_with('\n')) return false;
  std::size_t last = 1;
  while (last < std::min<std::size_t>(start.size(), 5) && (start[last] & 0x80) != 0) ++last;
  return last + 2 < start.size() && start[last] != '\0' && (start[last] & 0x80) == 0 &&
         start[last + 1] == '\n' && start.find('\x12', last + 2) != std::string_view::npos;
}

}  // namespace

bool is_executable(const fs::path& path) {
  return strcasecmp(path.extension().c_str(), ".ingot") == 0 ||
         first_bytes(path).starts_with("\177ELF");
}

// python/ingot/_convert/formats.py has the same signatures, and says whose each is.
bool needs_conversion(const fs::path& path) {
  if (!is_file(path)) return is_file(path / "saved_model.pb") || is_file(path / "model.weights.h5");
  const std::string start = first_bytes(path);
  if (path.filename() == "saved_model.pb" && start.starts_with("\x08\x01\x12")) return true;
  if (start.starts_with('\x08') && !start.starts_with("\x08\0"sv)) return false;
  constexpr std::array kPrefixes = {"PK\3\4",   "\x89HDF",  "\x80\x02", "\x80\x03", "\x80\x04",
                                    "\x80\x05", "\x78\x01", "\x78\x5e", "\x78\x9c", "\x78\xda"};
  return std::ranges::any_of(kPrefixes,
                             [&](const char* prefix) { return start.starts_with(prefix); }) ||
         is_frozen_graph(start) || start.find("\0\0TFL3"sv) == 2 ||
         (start.starts_with('{') && start.find("learner", 2) <= 33);
}

}  // namespace ingot::cli
