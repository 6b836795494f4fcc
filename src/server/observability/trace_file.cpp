#include "server/observability/trace_file.h"

#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <span>
#include <utility>

#include "core/fail.h"
#include "core/log.h"

namespace ingot::server {
namespace {

constexpr std::size_t kMaxWaitingBytes = 64 << 20;

void check_writable(const std::filesystem::path& path) {
  std::error_code ignored;
  const std::filesystem::file_status status = std::filesystem::status(path, ignored);
  const bool exists = std::filesystem::exists(status);
  if (exists && !std::filesystem::is_regular_file(status)) {
    fail(Code::kInvalidArgument, "the trace file '{}' must be an ordinary file", path.string());
  }
  const std::filesystem::path target = exists ? path : path.parent_path() / ".";
  if (access(target.c_str(), W_OK) != 0) fail_with_errno("write the trace file", path.string());
}

}  // namespace

TraceFile::TraceFile(std::filesystem::path path) : path_(std::move(path)) {
  check_writable(path_);
  thread_ = std::thread([this] { work(); });
}

TraceFile::~TraceFile() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void TraceFile::append(std::string elements, std::uint64_t per_file) {
  {
    const std::scoped_lock lock(mutex_);
    if (waiting_bytes_ + elements.size() > kMaxWaitingBytes) {
      ++dropped_;
      return;
    }
    waiting_bytes_ += elements.size();
    tasks_.push_back({std::move(elements), per_file});
  }
  changed_.notify_one();
}

void TraceFile::rotate() { append({}, 0); }

void TraceFile::work() {
  std::unique_lock lock(mutex_);
  while (true) {
    changed_.wait(lock, [this] { return stopping_ || !tasks_.empty(); });
    if (tasks_.empty()) break;
    const std::vector<Task> tasks = std::exchange(tasks_, {});
    const std::uint64_t dropped = std::exchange(dropped_, 0);
    waiting_bytes_ = 0;
    lock.unlock();
    if (dropped > 0) {
      log::warning("dropped {} traces, as '{}' cannot be written fast enough: raise trace_rate",
                   dropped, path_.string());
    }
    for (const Task& task : tasks) carry_out(task);
    lock.lock();
  }
  if (rotates_at_end_) carry_out({});
}

void TraceFile::carry_out(const Task& task) {
  try {
    if (!task.elements.empty()) write(task.elements);
    rotates_at_end_ = task.per_file > 0;
    if (task.elements.empty() || (task.per_file > 0 && requests_in_file_ >= task.per_file)) {
      move_aside();
    }
    failing_ = false;
  } catch (const std::exception& error) {
    if (!std::exchange(failing_, true)) log::warning("traces are being lost: {}", error.what());
  }
}

void TraceFile::write(const std::string& elements) {
  constexpr std::string_view kEnd = "]\n";
  if (!file_) {
    file_.emplace(path_, O_WRONLY | O_CREAT | O_TRUNC);
    end_of_elements_ = 0;
    requests_in_file_ = 0;
  }
  const std::string text =
      fmt::format("{}{}{}", requests_in_file_ == 0 ? "[" : ",\n", elements, kEnd);
  const auto start = static_cast<off_t>(end_of_elements_);
  // A write that failed may have left a part behind.
  if ((failing_ && ftruncate(file_->descriptor(), start) != 0) ||
      lseek(file_->descriptor(), start, SEEK_SET) < 0) {
    fail_with_errno("write", file_->name());
  }
  file_->write(std::as_bytes(std::span(text)));
  end_of_elements_ += text.size() - kEnd.size();
  ++requests_in_file_;
}

void TraceFile::move_aside() {
  if (!file_) return;
  const std::string name = fmt::format("{}.{}", path_.string(), next_number_);
  // If somebody has removed the file, the next trace makes another.
  if (std::rename(path_.c_str(), name.c_str()) != 0 && errno != ENOENT) {
    fail_with_errno("move the traces to", name);
  }
  file_.reset();
  ++next_number_;
}

}  // namespace ingot::server
