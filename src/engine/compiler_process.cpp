#include "engine/compiler_process.h"

#include <poll.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <optional>

#include "core/fail.h"
#include "core/log.h"
#include "engine/child_process.h"
#include "engine/package.h"

namespace ingot {
namespace {

constexpr int kHeartbeatMilliseconds = 50;
constexpr std::size_t kMostDiagnosticBytes = 4096;

/// What the child has said so far.
class Events {
 public:
  void append(std::string_view text) {
    pending_ += text;
    for (std::size_t end = 0; (end = pending_.find('\n')) != std::string::npos;) {
      take(std::string_view(pending_).substr(0, end));
      pending_.erase(0, end + 1);
    }
  }

  CompileProgress progress = {"starting", 0};
  std::optional<Error> error;

 private:
  void take(std::string_view line) {
    try {
      CompileEvent event = decode_event(line);
      if (auto* failure = std::get_if<Error>(&event)) {
        error = *failure;
      } else {
        progress = std::get<CompileProgress>(std::move(event));
      }
    } catch (const std::exception&) {
      log::warning("the compiler says: {}", line);
    }
  }

  std::string pending_;
};

void follow(ChildProcess& child, File& pipe, const CompileSettings& settings, Events& events) {
  // A process that the application forks may hold the pipe open, so its end is not the only sign.
  for (bool ended = false;; ended = child.has_ended()) {
    if (settings.progress) settings.progress(events.progress.stage, events.progress.fraction);
    pollfd request = {.fd = pipe.descriptor(), .events = POLLIN};
    const int ready = poll(&request, 1, ended ? 0 : kHeartbeatMilliseconds);
    if (ready == 0 && ended) return;
    if (ready <= 0) continue;
    std::array<char, 4096> buffer;
    const std::size_t count = pipe.read(std::as_writable_bytes(std::span(buffer)));
    if (count == 0) return;
    events.append({buffer.data(), count});
  }
}

std::string beginning_of(const File& file) {
  std::string text(kMostDiagnosticBytes, '\0');
  text.resize(file.read_at(0, std::as_writable_bytes(std::span(text))));
  text.erase(text.find_last_not_of('\n') + 1);
  return text;
}

[[noreturn]] void report_crash(int status, const std::string& stage, const std::string& said) {
  const std::string details = said.empty() ? "" : " It said:\n" + said;
  if (!WIFSIGNALED(status)) {
    fail(Code::kInternal, "the compiler failed with exit status {} (stage: {}).{}",
         WEXITSTATUS(status), stage, details);
  }
  const int number = WTERMSIG(status);
  if (number == SIGKILL) {
    fail(Code::kUnavailable, "the compiler was killed (stage: {}); memory may have run out.{}",
         stage, details);
  }
  if (number == SIGINT || number == SIGTERM) fail(Code::kCancelled, "the compiler was interrupted");
  fail(Code::kInternal, "the compiler crashed: {} (stage: {}). This is a bug in Ingot.{}",
       strsignal(number), stage, details);
}

/// Nothing if the child died from a signal and `may_retry`.
std::optional<File> attempt(const Source& source, const std::string& encoded,
                            const CompileSettings& settings, bool may_retry) {
  File request = File::in_memory("the compiler's request");
  request.write(std::as_bytes(std::span(encoded)));
  lseek(request.descriptor(), 0, SEEK_SET);
  const File diagnostics = File::in_memory("the compiler's messages");
  File executable = File::in_memory("the compiled model");

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("start", "ingot-compile");
  File pipe(ends[0], "the compiler's progress");
  std::optional<File> childs_end(std::in_place, ends[1], pipe.name());
  ChildProcess child(compiler_path(),
                     std::array{request.descriptor(), ends[1], diagnostics.descriptor(),
                                source.copy().descriptor(), executable.descriptor()});
  childs_end.reset();

  Events events;
  follow(child, pipe, settings, events);
  const int status = child.wait();
  source.check_unchanged();  // First, as a change would explain a failure too.
  if (events.error) throw Error(*events.error);
  if (WIFSIGNALED(status) && may_retry) {
    log::warning("the compiler died: {} (stage: {}). Starting it again.",
                 strsignal(WTERMSIG(status)), events.progress.stage);
    return {};
  }
  const std::string said = beginning_of(diagnostics);
  if (status != 0 || executable.size() == 0) report_crash(status, events.progress.stage, said);
  if (!said.empty()) log::warning("the compiler says: {}", said);
  return executable;
}

}  // namespace

std::filesystem::path compiler_path() { return packaged_program("ingot-compile"); }

File run_compiler(const Source& source, CompileRequest request, const CompileSettings& settings) {
  request.model = "/proc/self/fd/3";
  request.origin = source.origin();
  request.output = "/proc/self/fd/4";
  request.dump_ir = settings.dump_ir;
  request.source_digest = source.digest();
  const std::string encoded = encode(request);
  for (bool may_retry = true;; may_retry = false) {
    if (auto executable = attempt(source, encoded, settings, may_retry))
      return std::move(*executable);
  }
}

}  // namespace ingot
