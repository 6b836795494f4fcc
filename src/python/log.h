#pragma once

namespace ingot::python {

/// While one exists, this thread's messages reach the `ingot` logger before it goes on. Otherwise
/// a thread of the log's own delivers them, so that no other has to wait for the GIL.
class DirectLog {
 public:
  DirectLog();
  DirectLog(const DirectLog&) = delete;
  DirectLog& operator=(const DirectLog&) = delete;
  ~DirectLog();

 private:
  bool outer_;
};

}  // namespace ingot::python
