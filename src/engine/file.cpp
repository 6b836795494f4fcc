#include "engine/file.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>

#include "engine/status.h"
#include "runtime/status.h"

namespace ingot {

void fail_with_errno(const char* action, const std::string& name) {
  const ingot_status status = runtime::fail_with_errno(action, name.c_str());
  throw Error(static_cast<Code>(status), ingot_error_message());
}

void make_folder_for(const std::filesystem::path& path) {
  std::error_code ignored;
  std::filesystem::create_directories(path.parent_path(), ignored);
}

File::File(const std::filesystem::path& path, int flags) : File(-1, path.string()) {
  descriptor_ = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_with_errno("open", name_);
}

File File::in_memory(std::string name) {
  const int descriptor = memfd_create("ingot", MFD_CLOEXEC);
  if (descriptor < 0) fail_with_errno("make room for", name);
  return {descriptor, std::move(name)};
}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(name_, other.name_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) close(descriptor_);
}

struct stat File::status() const {
  struct stat result{};
  if (fstat(descriptor_, &result) != 0) fail_with_errno("read", name_);
  return result;
}

std::size_t File::read_at(std::size_t offset, std::span<std::byte> buffer) const {
  std::size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = TEMP_FAILURE_RETRY(pread(
        descriptor_, &buffer[filled], buffer.size() - filled, static_cast<off_t>(offset + filled)));
    if (count < 0) fail_with_errno("read", name_);
    if (count == 0) break;
    filled += static_cast<std::size_t>(count);
  }
  return filled;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it moves the file's position.
std::size_t File::read(std::span<std::byte> buffer) {
  const ssize_t count = TEMP_FAILURE_RETRY(::read(descriptor_, buffer.data(), buffer.size()));
  if (count < 0) fail_with_errno("read", name_);
  return static_cast<std::size_t>(count);
}

void File::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(::write(descriptor_, bytes.data(), bytes.size()));
    if (count < 0) fail_with_errno("write", name_);
    bytes = bytes.subspan(static_cast<std::size_t>(count));
  }
}

Mapping::Mapping(const File& file) {
  const std::size_t size = file.size();
  if (size == 0) return;
  void* data = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, file.descriptor(), 0);
  if (data == MAP_FAILED) fail_with_errno("map", file.name());
  bytes_ = {static_cast<std::byte*>(data), size};
}

Mapping::~Mapping() {
  if (!bytes_.empty()) munmap(bytes_.data(), bytes_.size());
}

}  // namespace ingot
