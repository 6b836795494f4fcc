#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ingot {

/// A running program, which is killed if it outlives this object.
class ChildProcess {
 public:
  /// The child has `descriptors[i]`, which are borrowed, as its descriptor i. A program without a
  /// slash is looked for in PATH. `environment`, of NAME=VALUE, takes the place of this process's.
  ChildProcess(const std::filesystem::path& program, std::span<const int> descriptors,
               std::vector<std::string> arguments = {},
               std::optional<std::vector<std::string>> environment = {});
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  /// Also the number of its process group.
  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool has_ended();
  /// Waits, and returns the status as waitpid does; 0 where the application ignores SIGCHLD.
  int wait();

 private:
  void reap(int flags);

  pid_t pid_ = 0;
  std::optional<int> status_;
};

}  // namespace ingot
