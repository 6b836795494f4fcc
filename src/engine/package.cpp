#include "engine/package.h"

#include <dlfcn.h>

namespace ingot {
namespace {

std::filesystem::path find_package_folder() {
  Dl_info library{};
  dladdr(reinterpret_cast<void*>(&find_package_folder), &library);
  return std::filesystem::weakly_canonical(library.dli_fname).parent_path().parent_path();
}

// Found as the library loads, since its path may be relative to a working folder that changes.
const std::filesystem::path package_folder = find_package_folder();

}  // namespace

std::string_view version() { return INGOT_VERSION; }

std::filesystem::path packaged_program(std::string_view name) {
  return package_folder / "bin" / name;
}

}  // namespace ingot
