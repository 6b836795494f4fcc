#include "engine/child_process.h"

#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <vector>

#include "engine/file.h"

namespace ingot {
namespace {

std::vector<char*> null_terminated(std::vector<std::string>& texts) {
  std::vector<char*> pointers(texts.size() + 1);
  std::ranges::transform(texts, pointers.begin(), [](std::string& text) { return text.data(); });
  return pointers;
}

}  // namespace

ChildProcess::ChildProcess(const std::filesystem::path& program, std::span<const int> descriptors,
                           std::vector<std::string> arguments,
                           std::optional<std::vector<std::string>> environment) {
  // Copies above the child's numbers, so that placing one cannot overwrite another.
  const auto count = static_cast<int>(descriptors.size());
  std::vector<File> copies;
  for (const int descriptor : descriptors) {
    copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, count), program.string());
    if (copies.back().descriptor() < 0) fail_with_errno("start", program.string());
  }
  const std::string name = program.string();
  arguments.insert(arguments.begin(), name);
  const std::vector<char*> argv = null_terminated(arguments);
  const std::vector<char*> envp =
      environment ? null_terminated(*environment) : std::vector<char*>();

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < count; ++i) {
    posix_spawn_file_actions_adddup2(&actions, copies[i].descriptor(), i);
  }
  posix_spawn_file_actions_addclosefrom_np(&actions, count);

  // In a group of its own, it leaves Ctrl-C to the application, which may want to carry on.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes,
                           POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETPGROUP);

  const int error = posix_spawnp(&pid_, name.c_str(), &actions, &attributes, argv.data(),
                                 environment ? envp.data() : environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error != 0) {
    errno = error;
    fail_with_errno("start", name);
  }
}

ChildProcess::~ChildProcess() {
  if (has_ended()) return;
  kill(pid_, SIGKILL);
  reap(0);
}

bool ChildProcess::has_ended() {
  reap(WNOHANG);
  return status_.has_value();
}

int ChildProcess::wait() {
  reap(0);
  return *status_;
}

void ChildProcess::reap(int flags) {
  int status = 0;
  if (!status_ && TEMP_FAILURE_RETRY(waitpid(pid_, &status, flags)) != 0) status_ = status;
}

}  // namespace ingot
