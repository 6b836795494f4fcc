#include <fmt/chrono.h>

#include <span>

#include "cli/commands.h"
#include "cli/output.h"
#include "core/fail.h"
#include "engine/cache_folder.h"

namespace ingot::cli {
namespace {

CacheFolder default_folder() {
  CacheFolder folder(CacheFolder::default_path());
  if (folder.path().empty()) {
    fail(Code::kNotFound,
         "there is no folder for the cache, as HOME is not set. Set INGOT_CACHE_DIR.");
  }
  return folder;
}

std::string megabytes(std::uint64_t bytes) {
  return fmt::format("{:.1f} MB", static_cast<double>(bytes) / 1e6);
}

std::string totals(std::span<const CacheEntry> entries) {
  std::uint64_t bytes = 0;
  for (const CacheEntry& entry : entries) bytes += entry.bytes;
  return fmt::format("{} {}, {}", entries.size(), entries.size() == 1 ? "entry" : "entries",
                     megabytes(bytes));
}

std::string describe(std::span<const TensorSpec> specs) {
  std::vector<std::string> parts;
  for (const TensorSpec& spec : specs) parts.push_back(spec.name + to_string(spec.shape));
  return fmt::format("{}", fmt::join(parts, ", "));
}

/// An entry knows no path, so its signature is what tells one from another.
std::string describe(const CacheEntry& entry) {
  try {
    const auto executable = Executable::load(entry.path, {.verify = false, .allow_foreign = true});
    return fmt::format("{}  {} -> {}", executable.target(), describe(executable.inputs()),
                       describe(executable.outputs()));
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

void list_cache() {
  const CacheFolder folder = default_folder();
  const std::uint64_t capacity = CacheFolder::capacity();
  const std::vector<CacheEntry> entries = folder.entries();
  for (const CacheEntry& entry : entries) {
    fmt::print("{}  {:>10}  {:%F %T}  {}\n", entry.path.filename().string(), megabytes(entry.bytes),
               fmt::localtime(entry.last_used.tv_sec), printable(describe(entry)));
  }
  fmt::print("{} of {}, in {}\n", totals(entries), megabytes(capacity), folder.path().string());
}

void clear_cache() {
  const CacheFolder folder = default_folder();
  fmt::print("removed {}, from {}\n", totals(folder.clear()), folder.path().string());
}

}  // namespace ingot::cli
