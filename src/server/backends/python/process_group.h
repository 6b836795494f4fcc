#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/child_process.h"
#include "engine/file.h"

namespace ingot::server {

struct Command {
  std::filesystem::path program;
  std::vector<std::string> arguments;
  /// Each is NAME=VALUE.
  std::vector<std::string> environment;
};

/// This process's variables, as Command::environment, less those that have one of `names`.
std::vector<std::string> environment_without(std::span<const std::string_view> names);

/// A program and whatever it starts. The kernel kills them all when this object goes or this
/// process ends, however it ends. Use it from one thread at a time.
class ProcessGroup {
 public:
  /// `descriptors` are as for ChildProcess.
  ProcessGroup(Command command, std::span<const int> descriptors);
  /// Waits until the program has gone.
  ~ProcessGroup();

  [[nodiscard]] int pid() const { return child_.pid(); }
  /// Readable once the program has ended; -1 if the kernel cannot tell that way.
  [[nodiscard]] int exit_descriptor() const { return exit_.descriptor(); }

  /// The program's status as waitpid gives it, unless `go_on` returns false before it ends.
  std::optional<int> wait_while(const std::function<bool()>& go_on);
  /// Does not wait.
  void kill();

 private:
  ChildProcess child_;
  File exit_;
  std::vector<File> lifeline_;
};

/// Such as "exited with status 3".
std::string describe_status(int status);

}  // namespace ingot::server
