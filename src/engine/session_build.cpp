#include "engine/session_build.h"

#include <strings.h>

#include <algorithm>

#include "core/fail.h"
#include "core/log.h"
#include "engine/compilation.h"
#include "engine/session_record.h"
#include "engine/targets.h"
#include "runtime/executable.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

void check_anchored(const SessionRecipe& recipe) {
  if (recipe.anchors.empty()) fail(Code::kInvalidArgument, "anchors: expected at least one");
}

SessionRecord record_in(const Executable& executable, const fs::path& path) {
  const auto section = executable.handle()->file.section<char>(INGOT_SECTION_SESSION);
  if (section.empty()) {
    fail(Code::kInvalidArgument,
         "'{}' is a plain executable, such as `ingot compile` makes, and not a session's. Make "
         "one with compile_and_export, or open this one with ingot.load.",
         path.string());
  }
  auto record = SessionRecord::decode(section);
  if (!record) {
    fail(Code::kInvalidArgument, "'{}' is damaged: its session's record is malformed",
         path.string());
  }
  return std::move(*record);
}

/// Nothing if the model is, byte for byte, the one that `executable` was compiled from.
std::optional<ModelFingerprint> fingerprint_if_changed(const SessionRecipe& recipe,
                                                       const Executable& executable, int threads) {
  const std::string digest = executable.handle()->source_digest;
  OpenModel model(recipe, threads);
  if (model.quick_digest() == digest) return {};
  const Source source = model.source();
  if (source.digest() == digest) return {};
  return fingerprint(source, threads);
}

}  // namespace

Executable compile_session(const SessionRecipe& recipe, const CompileSettings& settings) {
  check_anchored(recipe);
  return find_or_compile(recipe, settings);
}

Executable export_session(const SessionRecipe& recipe, const fs::path& path,
                          const CompileSettings& settings) {
  check_anchored(recipe);
  const Source source = OpenModel(recipe, settings.load.threads).source();
  Executable executable = compile_source(source, recipe, settings);
  save_export(recipe, executable, path);
  return executable;
}

void save_export(const SessionRecipe& recipe, const Executable& executable, const fs::path& path) {
  std::error_code ignored;  // Saving fails then.
  const auto* model = std::get_if<fs::path>(&recipe.model);
  if (model != nullptr && fs::equivalent(*model, path, ignored)) {
    fail(Code::kInvalidArgument, "cannot export to '{}': it is the model itself", path.string());
  }
  fs::create_directories(path.parent_path(), ignored);
  executable.save(path);
}

Executable load_session(const SessionRecipe& recipe, const fs::path& path,
                        const LoadOptions& options) {
  Executable executable = Executable::load(path, options);
  const SessionRecord made_for = record_in(executable, path);
  SessionRecord wanted = SessionRecord::of(recipe);
  wanted.model =
      fingerprint_if_changed(recipe, executable, options.threads).value_or(made_for.model);
  if (const auto found = differences(made_for, wanted); !found.empty()) {
    fail(Code::kInvalidArgument, "'{}' was made for {}. Export this session again.", path.string(),
         fmt::join(found, " and "));
  }
  const std::vector<std::string>& targets = recipe.options.targets;
  if (std::ranges::none_of(targets, [&](const std::string& target) {
        return strcasecmp(target.c_str(), "host") == 0 ||
               resolve_target(target).level == &level_of(executable);
      })) {
    fail(Code::kInvalidArgument,
         "'{}' would run its code for the target {}, but this session is for {}. Export this "
         "session again, or leave out `target`.",
         path.string(), executable.target(), fmt::join(targets, ", "));
  }
  log::info("loaded '{}'", path.string());
  return executable;
}

}  // namespace ingot
