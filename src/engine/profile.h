// Times of kernels, and the file that holds them beside the compile report.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <vector>

#include "ingot/executable.h"

namespace ingot {

/// Sums the time in each kernel over the runs of one executable that it is handed to. It serves one
/// run at a time, and is read between runs.
class ProfileRecorder {
 public:
  using Clock = std::chrono::steady_clock;

  struct Total {
    std::int64_t calls = 0;
    Clock::duration time{};
  };
  struct Event {
    std::intptr_t kernel;  ///< Or INGOT_WHOLE_CALL.
    Clock::time_point start;
    Clock::duration time;
  };

  /// Also keeps the first `most_events` executions one by one, in the order that they finished.
  explicit ProfileRecorder(const Executable& executable, std::size_t most_events = 0);
  ProfileRecorder(const ProfileRecorder&) = delete;
  ProfileRecorder& operator=(const ProfileRecorder&) = delete;

  /// For ingot_run_options::profiler. Valid while the recorder is.
  [[nodiscard]] const ingot_profiler* profiler() { return &profiler_; }

  /// Of whole runs, failed ones included.
  [[nodiscard]] const Total& runs() const { return runs_; }
  /// One for each kernel of the report, program after program. One in a loop has many calls a run;
  /// one in a branch may have none.
  [[nodiscard]] std::span<const Total> kernels() const { return kernels_; }
  [[nodiscard]] std::span<const Event> events() const { return events_; }

 private:
  static void mark(void* context, std::intptr_t kernel, std::intptr_t finished) noexcept;

  ingot_profiler profiler_{mark, this};
  Total runs_;
  std::vector<Total> kernels_;
  std::size_t most_events_;
  std::vector<Event> events_;
  Clock::time_point run_start_;
  Clock::time_point kernel_start_;
};

/// Writes `folder`/profile.json atomically, making the folder if need be: the compile report, and
/// under "times" what `recorder` holds, if it is given and has seen a run.
void write_profile(const std::filesystem::path& folder, const Executable& executable,
                   const ProfileRecorder* recorder = nullptr);

}  // namespace ingot
