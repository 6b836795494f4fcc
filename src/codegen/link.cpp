#include "codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/MemoryBuffer.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/fail.h"

LLD_HAS_DRIVER(elf)

namespace ingot::codegen {
namespace {

// lld reads and writes only files. These are in no folder, so a killed compiler leaves nothing.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view contents = {})
      : descriptor_(memfd_create("ingot", MFD_CLOEXEC)),
        path_(fmt::format("/proc/self/fd/{}", descriptor_)) {
    if (descriptor_ < 0) fail(Code::kUnavailable, "cannot link: {}", std::strerror(errno));
    llvm::raw_fd_ostream file(descriptor_, /*shouldClose=*/false);
    file << contents;
    file.flush();
    const std::error_code error = file.error();
    file.clear_error();
    if (error) fail(Code::kUnavailable, "cannot link: {}", error.message());
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { close(descriptor_); }

  [[nodiscard]] const char* path() const { return path_.c_str(); }
  [[nodiscard]] int descriptor() const { return descriptor_; }

 private:
  int descriptor_;
  std::string path_;
};

// The runtime maps the file as it is, read-only.
void check_mappable(const llvm::object::ObjectFile& file) {
  for (const llvm::object::ELFSectionRef section : file.sections()) {
    // Only a dynamic loader would read .dynamic.
    if ((section.getFlags() & llvm::ELF::SHF_ALLOC) == 0 ||
        section.getType() == llvm::ELF::SHT_DYNAMIC)
      continue;
    const bool relocates =
        section.getType() == llvm::ELF::SHT_RELA || section.getType() == llvm::ELF::SHT_REL;
    if (relocates || (section.getFlags() & llvm::ELF::SHF_WRITE) != 0 ||
        section.getAddress() != section.getOffset()) {
      fail(Code::kInternal, "the generated code would need a loader for its section {}",
           llvm::cantFail(section.getName()).str());
    }
  }
}

std::uint64_t offset_of(const llvm::object::ObjectFile& file, const std::string& name) {
  for (const llvm::object::SymbolRef& symbol : file.symbols()) {
    if (llvm::cantFail(symbol.getName()) == name) return llvm::cantFail(symbol.getAddress());
  }
  fail(Code::kInternal, "the generated code lacks {}", name);
}

}  // namespace

Image link(std::string_view object, std::span<const std::string> entries) {
  TemporaryFile input(object);
  TemporaryFile output;
  const std::string entry_flag = fmt::format("--entry={}", entries.front());
  std::string log;
  llvm::raw_string_ostream messages(log);
  // lld would write a named output beside its path and rename it, so it gets standard output.
  const int standard_output = dup(STDOUT_FILENO);
  if (standard_output < 0) fail(Code::kUnavailable, "cannot link: {}", std::strerror(errno));
  dup2(output.descriptor(), STDOUT_FILENO);
  const lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--no-rosegment", "-znorelro",
                    "--threads=1", entry_flag.c_str(), input.path(), "-o", "-"},
                   messages, messages, {{lld::Gnu, &lld::elf::link}});
  llvm::outs().flush();
  dup2(standard_output, STDOUT_FILENO);
  close(standard_output);
  const auto bytes = llvm::MemoryBuffer::getFile(output.path());
  if (result.retCode != 0 || !bytes) fail(Code::kInternal, "linking failed: {}", log);
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createELFObjectFile(**bytes));
  check_mappable(*file);
  Image image{(*bytes)->getBuffer().str()};
  for (const std::string& entry : entries) image.entries.push_back(offset_of(*file, entry));
  return image;
}

}  // namespace ingot::codegen
