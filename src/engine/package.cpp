#include "engine/package.h"

#include <dlfcn.h>
#include <link.h>

#include "core/fail.h"
#include "engine/file.h"

namespace ingot {
namespace {

/// Zero where the file ends.
template <typename T>
T read_record(const File& file, std::size_t offset) {
  T record{};
  file.read_at(offset, std::as_writable_bytes(std::span(&record, 1)));
  return record;
}

std::size_t padded(std::size_t size) { return (size + 3) / 4 * 4; }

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

std::string build_id(const std::filesystem::path& program) {
  const File file(program);
  const auto header = read_record<ElfW(Ehdr)>(file, 0);
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_record<ElfW(Phdr)>(file, header.e_phoff + i * header.e_phentsize);
    if (segment.p_type != PT_NOTE) continue;
    for (std::size_t offset = segment.p_offset; offset < segment.p_offset + segment.p_filesz;) {
      const auto note = read_record<ElfW(Nhdr)>(file, offset);
      offset += sizeof note + padded(note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) {
        std::string id(note.n_descsz, '\0');
        file.read_at(offset, std::as_writable_bytes(std::span(id)));
        return id;
      }
      offset += padded(note.n_descsz);
    }
  }
  fail(Code::kInternal, "'{}' has no build ID, so it is damaged. Install Ingot again.",
       file.name());
}

}  // namespace ingot
