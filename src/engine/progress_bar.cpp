#include "engine/progress_bar.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

namespace ingot {
namespace {

constexpr int kBarWidth = 20;
constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

ProgressBar::ProgressBar() : on_terminal_(isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (shown_) std::fputs(kEraseLine, stderr);
}

void ProgressBar::show(std::string_view stage, double fraction) {
  if (!on_terminal_) return;
  shown_ = true;
  fraction = std::clamp(fraction, 0.0, 1.0);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
  // The cursor goes back to the start, where a log line would overwrite this one.
  const std::string line =
      fmt::format("{}compiling [{:<{}}] {:3.0f}% {:4.1f} s  {:.32}\r", kEraseLine,
                  std::string(static_cast<std::size_t>(fraction * kBarWidth), '#'), kBarWidth,
                  fraction * 100, elapsed.count(), stage);
  std::fputs(line.c_str(), stderr);
}

}  // namespace ingot
