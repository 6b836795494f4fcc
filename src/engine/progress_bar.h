#pragma once

#include <chrono>
#include <string>
#include <string_view>

namespace ingot {

/// One line on stderr that shows how far a compilation is, and is erased with this object. It
/// shows nothing unless stderr is a terminal.
class ProgressBar {
 public:
  ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(std::string_view stage, double fraction);

 private:
  bool on_terminal_;
  bool shown_ = false;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace ingot
