#pragma once

#include <fcntl.h>
#include <sys/stat.h>

#include <cstddef>
#include <filesystem>
#include <span>
#include <string>
#include <utility>

namespace ingot {

/// Throws "cannot <action> '<name>': <errno's text>".
[[noreturn]] void fail_with_errno(const char* action, const std::string& name);

/// Makes the folder that `path` is in, if it can. Otherwise writing the file fails, and says why.
void make_folder_for(const std::filesystem::path& path);

/// An owned descriptor, closed on exec. Methods throw an Error that names the file.
class File {
 public:
  File(int descriptor, std::string name) : descriptor_(descriptor), name_(std::move(name)) {}
  explicit File(const std::filesystem::path& path, int flags = O_RDONLY);
  /// An empty file that has no path, so that nothing is left of it however the process ends.
  static File in_memory(std::string name);

  File(File&& other) noexcept
      : descriptor_(std::exchange(other.descriptor_, -1)), name_(std::move(other.name_)) {}
  File& operator=(File&& other) noexcept;
  ~File();

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] struct stat status() const;
  [[nodiscard]] std::size_t size() const { return static_cast<std::size_t>(status().st_size); }

  /// Fills `buffer`, or as much of it as the file has, and returns how much. Thread-safe.
  std::size_t read_at(std::size_t offset, std::span<std::byte> buffer) const;
  /// Reads what is ready from the current position, up to `buffer`'s size; 0 at the end.
  std::size_t read(std::span<std::byte> buffer);
  void write(std::span<const std::byte> bytes);

 private:
  int descriptor_;
  std::string name_;
};

/// A whole file, mapped for reading. The file must not shrink meanwhile.
class Mapping {
 public:
  explicit Mapping(const File& file);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

 private:
  std::span<std::byte> bytes_;
};

}  // namespace ingot
