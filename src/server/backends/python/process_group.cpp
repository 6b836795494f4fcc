#include "server/backends/python/process_group.h"

#include <fmt/format.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstring>
#include <thread>

namespace ingot::server {
namespace {

/// A pipe whose ends both stay here. When either closes, the kernel signals the owner of the other.
/// That needs nothing of the group, which may be stuck, and unlike PR_SET_PDEATHSIG it reaches
/// grandchildren and does not fire when a thread ends.
std::vector<File> make_lifeline(pid_t group, const std::string& name) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("watch", name);
  std::vector<File> lifeline;
  lifeline.reserve(ends.size());
  for (const int end : ends) lifeline.emplace_back(end, name);
  for (const int end : ends) {
    if (fcntl(end, F_SETSIG, SIGKILL) != 0 || fcntl(end, F_SETOWN, -group) != 0 ||
        fcntl(end, F_SETFL, O_ASYNC) != 0) {
      fail_with_errno("watch", name);
    }
  }
  return lifeline;
}

}  // namespace

std::vector<std::string> environment_without(std::span<const std::string_view> names) {
  std::vector<std::string> kept;
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (std::ranges::count(names, text.substr(0, text.find('='))) == 0) kept.emplace_back(text);
  }
  return kept;
}

ProcessGroup::ProcessGroup(Command command, std::span<const int> descriptors)
    : child_(command.program, descriptors, std::move(command.arguments),
             std::move(command.environment)),
      exit_(static_cast<int>(syscall(SYS_pidfd_open, pid(), 0)), command.program.string()),
      lifeline_(make_lifeline(pid(), exit_.name())) {}

ProcessGroup::~ProcessGroup() {
  kill();
  child_.wait();
  // As a container's first process, this one inherits the group's orphans.
  while (killpg(pid(), SIGKILL) == 0 && (waitpid(-pid(), nullptr, 0) > 0 || errno == EINTR)) {
  }
}

std::optional<int> ProcessGroup::wait_while(const std::function<bool()>& go_on) {
  while (!child_.has_ended()) {
    if (!go_on()) return {};
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return child_.wait();
}

void ProcessGroup::kill() {
  if (lifeline_.empty()) return;
  // Closing the lifeline is not enough while a fork of this process has a copy. A group's number is
  // not given out again while it has members.
  killpg(pid(), SIGKILL);
  // It may have left its group.
  if (!child_.has_ended()) ::kill(pid(), SIGKILL);
  lifeline_.clear();
}

std::string describe_status(int status) {
  if (!WIFSIGNALED(status)) return fmt::format("exited with status {}", WEXITSTATUS(status));
  const int number = WTERMSIG(status);
  const char* name = sigabbrev_np(number);
  return fmt::format("was killed by signal {}{}{}", number,
                     name != nullptr ? fmt::format(" (SIG{})", name) : "",
                     number == SIGKILL ? ", perhaps for lack of memory" : "");
}

}  // namespace ingot::server
