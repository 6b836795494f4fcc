#include "engine/targets.h"

#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "runtime/cpu.h"
#include "runtime/executable.h"

namespace ingot {
namespace {

using Json = nlohmann::ordered_json;

Json to_json(const Target& target) {
  return {{"name", target.name},
          {"os", target.os},
          {"arch", name_of(target.arch)},
          {"cpu", target.cpu == nullptr ? Json() : Json(target.cpu->name)},
          {"level", target.level->name},
          {"accelerator", target.accelerator.empty() ? Json() : Json(target.accelerator)},
          {"runs_here", resolve_target("host").level->runs(*target.level)}};
}

/// A level that has only what the file says, which may be more than this version knows.
std::vector<Level> variants_of(const Executable& executable) {
  const runtime::Container& file = executable.handle()->file;
  const auto strings = file.section<char>(INGOT_SECTION_STRINGS);
  const auto text = [&](std::size_t offset) {
    return offset < strings.size() ? &strings[offset] : "";
  };
  std::vector<Level> variants;
  for (const auto& variant : file.section<ingot_file_variant>(INGOT_SECTION_VARIANTS)) {
    variants.push_back({text(variant.target), text(variant.architecture), text(variant.features)});
  }
  return variants;
}

}  // namespace

Target resolve_target(std::string_view text) { return parse_target(text, runtime::host_target()); }

std::string describe_target(std::string_view text) {
  return to_json(resolve_target(text)).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string describe_targets() {
  Json list = Json::array({to_json(resolve_target("host"))});
  list[0]["name"] = "host";
  for (const NamedTarget& each : named_targets()) list.push_back(to_json(parse_target(each.name)));
  return list.dump();
}

const Level& level_of(const Executable& executable) {
  for (const Level& variant : variants_of(executable)) {
    for (const Level& level : levels()) {
      if (variant.name == executable.target() && level.runs(variant) && variant.runs(level)) {
        return level;
      }
    }
  }
  fail(Code::kUnsupported, "the target {} is newer than this version. Upgrade Ingot",
       executable.target());
}

void check_runs_on(const Executable& executable, std::string_view target) {
  const Level& level = *resolve_target(target).level;
  std::vector<std::string_view> names;
  for (const Level& variant : variants_of(executable)) {
    if (level.runs(variant)) return;
    names.push_back(variant.name);
  }
  fail(Code::kInvalidArgument,
       "an executable for {0} cannot run on {1}, which is {2}. Compile the model for {1}",
       fmt::join(names, " and "), target, level.name);
}

}  // namespace ingot
