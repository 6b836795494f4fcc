#include "engine/package.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>

namespace ingot {
namespace {

namespace fs = std::filesystem;

fs::path find_package_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&find_package_folder), &library);
  return fs::weakly_canonical(library.dli_fname).parent_path().parent_path();
}

// Found as the library loads, since its path may be relative to a working folder that changes.
const fs::path folder_at_load = find_package_folder();

}  // namespace

std::string_view version() { return INGOT_VERSION; }

const fs::path& package_folder() { return folder_at_load; }

fs::path packaged_program(std::string_view name) { return package_folder() / "bin" / name; }

std::optional<fs::path> package_interpreter() {
  const fs::path site = package_folder().parent_path();
  // A wheel's `ingot` command says which Python it was run by.
  const char* launcher = std::getenv("_INGOT_INTERPRETER");
  const fs::path candidates[] = {
      launcher == nullptr ? "" : launcher,
      // A checkout has python/ingot and .venv.
      site.filename() == "python" ? site.parent_path() / ".venv/bin/python" : "",
      // An installation has lib/python3.N/site-packages/ingot and bin/python3.N.
      site.filename().native().ends_with("-packages")
          ? (site / "../../../bin" / site.parent_path().filename()).lexically_normal()
          : ""};
  for (const fs::path& candidate : candidates) {
    if (access(candidate.c_str(), X_OK) == 0) return candidate;
  }
  return std::nullopt;
}

}  // namespace ingot
