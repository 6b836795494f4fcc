#include "ingot/compile.h"

#include <algorithm>
#include <chrono>

#include "core/fail.h"
#include "core/log.h"
#include "engine/cache.h"
#include "engine/compiler_process.h"
#include "engine/digest.h"
#include "engine/opener.h"
#include "engine/source.h"
#include "runtime/cpu.h"

namespace ingot {
namespace {

CompileOptions with_real_targets(CompileOptions options) {
  if (options.targets.empty()) fail(Code::kInvalidArgument, "target: expected at least one");
  std::ranges::replace(options.targets, std::string("host"), std::string(runtime::host_target()));
  std::ranges::sort(options.targets);
  const auto repeats = std::ranges::unique(options.targets);
  options.targets.erase(repeats.begin(), repeats.end());
  return options;
}

class Compilation {
 public:
  Compilation(std::string name, const CompileOptions& options, const CompileSettings& settings)
      : name_(std::move(name)),
        options_(with_real_targets(options)),
        settings_(settings),
        cache_(Cache::open(options_, settings)) {}

  /// Looks under the digest of the model's bytes alone, which needs no copy and no parsing. Only
  /// a model with no external data is ever stored there.
  template <typename Bytes>
  std::optional<Executable> find_self_contained(const Bytes& model) {
    if (!reads_cache()) return {};
    return find(digest_contents(model, settings_.load.threads));
  }

  Executable find_or_compile(const Source& source) {
    if (!cache_) return compile(source);
    if (auto found = find(source.digest())) return *found;
    const CacheClaim claim = cache_->claim(source.digest(), [&] {
      if (settings_.progress) settings_.progress("waiting for another compilation", 0);
    });
    if (auto found = find(source.digest())) return *found;
    const Executable compiled = compile(source);
    return cache_->store(source.digest(), compiled).value_or(compiled);
  }

 private:
  [[nodiscard]] bool reads_cache() const { return cache_ && settings_.dump_ir.empty(); }

  std::optional<Executable> find(const std::string& source_digest) {
    auto found = reads_cache() ? cache_->find(source_digest) : std::nullopt;
    if (found) log::info("loaded {} from the cache", name_);
    return found;
  }

  [[nodiscard]] Executable compile(const Source& source) const {
    log::info("compiling {} for {}", name_, fmt::join(options_.targets, ", "));
    return ExecutableOpener::open(run_compiler(source, options_, settings_), settings_.load, false);
  }

  std::string name_;
  CompileOptions options_;
  const CompileSettings& settings_;
  std::optional<Cache> cache_;
};

}  // namespace

Executable compile(const std::filesystem::path& model, const CompileOptions& options,
                   const CompileSettings& settings) {
  File file(model);
  Compilation compilation(fmt::format("'{}'", model.string()), options, settings);
  if (S_ISREG(file.status().st_mode)) {
    if (auto found = compilation.find_self_contained(file)) return *found;
  }
  return compilation.find_or_compile(Source(file, settings.load.threads));
}

Executable compile(std::span<const std::byte> model, const CompileOptions& options,
                   const CompileSettings& settings) {
  Compilation compilation("the model", options, settings);
  if (auto found = compilation.find_self_contained(model)) return *found;
  return compilation.find_or_compile(Source(model, settings.load.threads));
}

}  // namespace ingot
