#pragma once

#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/file.h"

namespace ingot::server {

/// A JSON array on disk, which is complete after every write. A thread of its own does the writing,
/// so no method waits for the disk: what that cannot keep up with is dropped, with a warning.
/// Thread-safe.
class TraceFile {
 public:
  /// Throws unless the file could be written. Only the first trace creates or empties it.
  explicit TraceFile(std::filesystem::path path);
  /// Writes what is unwritten.
  ~TraceFile();

  /// Adds one request's elements, separated by commas. The file is rotated once it holds
  /// `per_file` requests, or else at the end; never if that is 0.
  void append(std::string elements, std::uint64_t per_file);
  /// Renames the file, if it holds anything, to the next of PATH.0, PATH.1 and so on.
  void rotate();

 private:
  /// Without elements, it means rotate().
  struct Task {
    std::string elements;
    std::uint64_t per_file = 0;
  };

  void work();
  void carry_out(const Task& task);
  void write(const std::string& elements);
  void move_aside();

  const std::filesystem::path path_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Task> tasks_;
  std::size_t waiting_bytes_ = 0;
  std::uint64_t dropped_ = 0;
  bool stopping_ = false;

  // The thread's own.
  std::optional<File> file_;
  std::size_t end_of_elements_ = 0;
  std::uint64_t requests_in_file_ = 0;
  std::uint64_t next_number_ = 0;
  bool rotates_at_end_ = false;
  bool failing_ = false;

  std::thread thread_;
};

}  // namespace ingot::server
