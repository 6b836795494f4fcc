#include "ingot/session.h"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <optional>

#include "core/fail.h"
#include "engine/profile.h"
#include "engine/session_build.h"
#include "engine/step/step.h"

namespace ingot {
namespace {

/// The sole use of a session. It is marked with the process, so that the child of a fork does not
/// wait on a thread that it lacks.
class Claim {
 public:
  explicit Claim(std::atomic<pid_t>& user) : user_(user) {
    if (const pid_t process = getpid(); user.exchange(process) == process) {
      fail(Code::kUnavailable,
           "the session is already in use, by another thread or by the run that made this "
           "callback. Take turns, or give each its own session");
    }
  }
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim() { user_ = 0; }

 private:
  std::atomic<pid_t>& user_;
};

/// So that a path keeps its meaning if the process changes its folder.
std::filesystem::path pinned(const std::filesystem::path& path) {
  return path.empty() ? path : std::filesystem::absolute(path);
}

Tensor zeroed_anchor_array(const TensorSpec& spec, std::int64_t count) {
  Shape shape;
  if (count > 1) shape.push_back(count);
  for (const Extent& extent : spec.shape) {
    if (extent.size == Extent::kFree) {
      fail(Code::kInvalidArgument,
           "anchor '{}': its shape {} has a free dimension, so no array can be made for it. Fix "
           "the inputs' dimensions with `dims` or `shapes`, or bring an array of your own",
           spec.name, to_string(spec.shape));
    }
    shape.push_back(extent.size);
  }
  Tensor array(spec.dtype, std::move(shape));
  std::fill_n(array.data(), array.byte_size(), std::byte{0});
  return array;
}

}  // namespace

class InferenceSession::State {
 public:
  State(const std::filesystem::path& path, std::span<const std::byte> bytes, DataFlow flow,
        CompileOptions options, SessionSettings settings)
      : bytes_(bytes.begin(), bytes.end()),
        flow_(std::move(flow)),
        recipe_{.options = std::move(options), .data_flow = to_string(flow_)},
        settings_(std::move(settings.compile)) {
    if (flow_.anchors().empty()) {
      fail(Code::kInvalidArgument,
           "the data flow has no anchors, so a step would return nothing. Anchor a tensor");
    }
    for (const auto& [name, anchor] : flow_.anchors()) recipe_.anchors.push_back(name);
    if (path.empty()) {
      recipe_.model = std::span<const std::byte>(bytes_);
    } else {
      recipe_.model = pinned(path);
    }
    settings_.cache_dir = pinned(settings_.cache_dir);
    if (!settings.profile_dir.empty()) profile_folder_ = pinned(settings.profile_dir) / "inference";
  }

  [[nodiscard]] const DataFlow& flow() const { return flow_; }

  [[nodiscard]] std::optional<Executable> executable() const {
    const std::scoped_lock lock(mutex_);
    return executable_;
  }

  Executable prepared() {
    if (auto ready = executable()) return *std::move(ready);
    const Claim claim(user_);
    prepare();
    return *executable_;
  }

  void compile_and_export(const std::filesystem::path& path) {
    const Claim claim(user_);
    if (executable_) {
      save_export(recipe_, *executable_, path);
    } else {
      adopt(export_session(recipe_, path, settings_));
    }
  }

  void load_executable(const std::filesystem::path& path) {
    const Claim claim(user_);
    LoadOptions options = settings_.load;
    options.allow_foreign = false;
    adopt(load_session(recipe_, path, options));
  }

  void run(const auto& io, const std::function<void()>& poll) {
    const Claim claim(user_);
    prepare();
    step::BatchRunner runner(*executable_, recorder_ ? recorder_->profiler() : nullptr, poll);
    step::run(runner, flow_, io);
    if (recorder_) write_profile(profile_folder_, *executable_, recorder_.get());
  }

 private:
  void prepare() {
    if (!executable_) adopt(compile_session(recipe_, settings_));
  }

  /// Changes nothing if it throws.
  void adopt(Executable executable) {
    for (const TensorSpec& spec : executable.outputs()) {
      if (spec.dtype == DType::kBytes) {
        fail(Code::kUnsupported,
             "anchor '{}' holds strings, which a session's arrays cannot. Anchor the numbers that "
             "they are chosen by, or run the model through `compile`",
             spec.name);
      }
      if (spec.dtype == DType::kBool &&
          flow_.anchors().at(spec.name).type() == Anchor::Type::kSum) {
        fail(Code::kInvalidArgument,
             "anchor '{}': expected a numeric dtype to sum, got bool. Cast it to an integer first",
             spec.name);
      }
    }
    if (!profile_folder_.empty()) {
      write_profile(profile_folder_, executable);
      recorder_ = std::make_unique<ProfileRecorder>(executable);
    }
    const std::scoped_lock lock(mutex_);
    executable_ = std::move(executable);
  }

  std::vector<std::byte> bytes_;
  DataFlow flow_;
  SessionRecipe recipe_;
  CompileSettings settings_;
  std::filesystem::path profile_folder_;

  std::atomic<pid_t> user_ = 0;
  std::unique_ptr<ProfileRecorder> recorder_;
  /// Writing `executable_` takes both a Claim and this; reading it takes either.
  mutable std::mutex mutex_;
  std::optional<Executable> executable_;
};

InferenceSession::InferenceSession(const std::filesystem::path& model, DataFlow data_flow,
                                   CompileOptions options, SessionSettings settings)
    : state_(std::make_unique<State>(model, std::span<const std::byte>(), std::move(data_flow),
                                     std::move(options), std::move(settings))) {}

InferenceSession::InferenceSession(std::span<const std::byte> model, DataFlow data_flow,
                                   CompileOptions options, SessionSettings settings)
    : state_(std::make_unique<State>(std::filesystem::path(), model, std::move(data_flow),
                                     std::move(options), std::move(settings))) {}

InferenceSession::InferenceSession(InferenceSession&&) noexcept = default;
InferenceSession& InferenceSession::operator=(InferenceSession&&) noexcept = default;
InferenceSession::~InferenceSession() = default;

void InferenceSession::prepare() { state_->prepared(); }

void InferenceSession::compile_and_export(const std::filesystem::path& path) {
  state_->compile_and_export(path);
}

void InferenceSession::load_executable(const std::filesystem::path& path) {
  state_->load_executable(path);
}

bool InferenceSession::from_cache() const {
  const std::optional<Executable> executable = state_->executable();
  return executable && executable->from_cache();
}

std::string InferenceSession::report() { return std::string(state_->prepared().report()); }

std::map<std::string, Tensor> InferenceSession::init_anchor_arrays() {
  const Executable executable = state_->prepared();
  const std::int64_t batches = state_->flow().batches_per_step();
  std::map<std::string, Tensor> arrays;
  for (const TensorSpec& spec : executable.outputs()) {
    const std::int64_t period = state_->flow().anchors().at(spec.name).period(batches);
    arrays.emplace(spec.name, zeroed_anchor_array(spec, batches / period));
  }
  return arrays;
}

void InferenceSession::run(const StepIO& io, const std::function<void()>& poll) {
  state_->run(io, poll);
}

void InferenceSession::run(const StepIOCallback& io, const std::function<void()>& poll) {
  state_->run(io, poll);
}

}  // namespace ingot
