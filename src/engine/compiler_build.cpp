#include "engine/compiler_build.h"

#include <link.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <sstream>

#include "engine/child_process.h"
#include "engine/compiler_process.h"
#include "engine/digest.h"

namespace ingot {
namespace {

/// Zero where the file ends.
template <typename T>
T read_record(const File& file, std::size_t offset) {
  T record{};
  file.read_at(offset, std::as_writable_bytes(std::span(&record, 1)));
  return record;
}

std::string read_bytes(const File& file, std::size_t offset, std::size_t size) {
  std::string bytes(std::min(size, file.size()), '\0');
  bytes.resize(file.read_at(offset, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

std::vector<ElfW(Phdr)> segments(const File& file, ElfW(Word) type) {
  const auto header = read_record<ElfW(Ehdr)>(file, 0);
  std::vector<ElfW(Phdr)> found;
  for (std::size_t i = 0; i < header.e_phnum; ++i) {
    const auto segment = read_record<ElfW(Phdr)>(file, header.e_phoff + i * header.e_phentsize);
    if (segment.p_type == type) found.push_back(segment);
  }
  return found;
}

std::size_t padded(std::size_t size) { return (size + 3) / 4 * 4; }

/// The ID that the linker gave an ELF file, or a digest of the file if it gave none.
std::string build_id(const File& file) {
  for (const auto& segment : segments(file, PT_NOTE)) {
    for (std::size_t offset = segment.p_offset; offset < segment.p_offset + segment.p_filesz;) {
      const auto note = read_record<ElfW(Nhdr)>(file, offset);
      offset += sizeof note + padded(note.n_namesz);
      if (note.n_type == NT_GNU_BUILD_ID) return read_bytes(file, offset, note.n_descsz);
      offset += padded(note.n_descsz);
    }
  }
  return digest_contents(file, 0);
}

/// Asks the program's dynamic loader, which alone knows where it looks. Empty if it finds none.
std::string ask_loader_for_llvm(const File& program) {
  const auto loaders = segments(program, PT_INTERP);
  if (loaders.empty()) return "";
  const std::string loader = read_bytes(program, loaders[0].p_offset, loaders[0].p_filesz - 1);
  const File listing = File::in_memory("the compiler's libraries");
  const int out = listing.descriptor();
  ChildProcess(loader, std::array{out, out, out}, {"--list", program.name()}).wait();

  // Such as "\tlibLLVM.so.19.1 => /lib/libLLVM.so.19.1 (0x00007f0fa4600000)".
  constexpr std::string_view kArrow = " => ";
  std::istringstream lines(read_bytes(listing, 0, listing.size()));
  for (std::string line; std::getline(lines, line);) {
    const std::size_t arrow = line.find(kArrow);
    const std::size_t end = line.rfind(" (0x");
    if (line.starts_with("\tlibLLVM") && arrow < end && end != std::string::npos) {
      return line.substr(0, end).substr(arrow + kArrow.size());
    }
  }
  return "";
}

/// Asking takes milliseconds, so the first answer is kept, with no lock that a fork could inherit.
std::string find_llvm(const File& compiler, const std::string& compiler_id) {
  struct Answer {
    std::string question;
    std::string path;
  };
  static constinit std::atomic<const Answer*> kept = nullptr;

  const char* search_path = std::getenv("LD_LIBRARY_PATH");
  const std::string question = compiler_id + (search_path == nullptr ? "" : search_path);
  const Answer* known = kept;
  if (known != nullptr && known->question == question) return known->path;
  std::string path = ask_loader_for_llvm(compiler);
  if (known == nullptr && !path.empty()) {
    const auto* answer = new Answer{question, path};
    if (!kept.compare_exchange_strong(known, answer)) delete answer;
  }
  return path;
}

}  // namespace

std::string compiler_build() {
  const File compiler(compiler_path());
  const std::string id = build_id(compiler);
  const std::string llvm = find_llvm(compiler, id);
  return digest_parts({id, llvm.empty() ? "" : build_id(File(llvm))});
}

}  // namespace ingot
