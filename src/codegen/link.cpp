#include "codegen/link.h"

#include <lld/Common/Driver.h>
#include <llvm/Object/ELFObjectFile.h>
#include <llvm/Support/FileSystem.h>
#include <llvm/Support/FileUtilities.h>
#include <llvm/Support/MemoryBuffer.h>

#include "core/fail.h"

LLD_HAS_DRIVER(elf)

namespace ingot::codegen {
namespace {

// lld reads and writes only files.
class TemporaryFile {
 public:
  explicit TemporaryFile(std::string_view contents = {}) {
    int descriptor = -1;
    std::error_code error = llvm::sys::fs::createTemporaryFile("ingot", "o", descriptor, path_);
    if (!error) {
      remover_.setFile(path_);
      llvm::raw_fd_ostream file(descriptor, /*shouldClose=*/true);
      file << contents;
      file.close();
      error = file.error();
      file.clear_error();
    }
    if (error)
      fail(Code::kUnavailable, "cannot write to the temporary folder: {}", error.message());
  }

  const char* path() { return path_.c_str(); }

 private:
  llvm::SmallString<0> path_;
  llvm::FileRemover remover_;
};

// The runtime maps the file as it is, read-only. Returns the entry's offset.
std::uint64_t check_mappable(llvm::MemoryBufferRef bytes) {
  const auto file = llvm::cantFail(llvm::object::ObjectFile::createELFObjectFile(bytes));
  for (const llvm::object::ELFSectionRef section : file->sections()) {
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
  return llvm::cantFail(file->getStartAddress());
}

}  // namespace

Image link(std::string_view object, std::string_view entry) {
  TemporaryFile input(object);
  TemporaryFile output;
  const std::string entry_flag = fmt::format("--entry={}", entry);
  std::string log;
  llvm::raw_string_ostream messages(log);
  const lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--no-undefined", "--no-rosegment", "-znorelro",
                    "--threads=1", entry_flag.c_str(), input.path(), "-o", output.path()},
                   messages, messages, {{lld::Gnu, &lld::elf::link}});
  const auto bytes = llvm::MemoryBuffer::getFile(output.path());
  if (result.retCode != 0 || !bytes) fail(Code::kInternal, "linking failed: {}", log);
  return {(*bytes)->getBuffer().str(), check_mappable(**bytes)};
}

}  // namespace ingot::codegen
