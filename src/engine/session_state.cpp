#include "engine/session_state.h"

#include <algorithm>

#include "core/fail.h"
#include "engine/step/counts.h"
#include "engine/step/step.h"

namespace ingot {
namespace {

/// So that a path keeps its meaning if the process changes its folder.
std::filesystem::path pinned(const std::filesystem::path& path) {
  return path.empty() ? path : std::filesystem::absolute(path);
}

Tensor zeroed_anchor_array(const TensorSpec& spec, const step::Counts& counts) {
  Shape shape = counts.leading_axes();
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

void check_anchors(const Executable& executable, const DataFlow& flow) {
  for (const TensorSpec& spec : executable.outputs()) {
    if (spec.dtype == DType::kBytes) {
      fail(Code::kUnsupported,
           "anchor '{}' holds strings, which a session's arrays cannot. Anchor the numbers that "
           "they are chosen by, or run the model through `compile`",
           spec.name);
    }
    if (spec.dtype == DType::kBool && flow.anchors().at(spec.name).type() == Anchor::Type::kSum) {
      fail(Code::kInvalidArgument,
           "anchor '{}': expected a numeric dtype to sum, got bool. Cast it to an integer first",
           spec.name);
    }
  }
}

}  // namespace

SessionState::SessionState(SessionRecipe recipe, DataFlow flow, SessionSettings settings)
    : flow_(std::move(flow)), recipe_(std::move(recipe)), settings_(std::move(settings.compile)) {
  if (flow_.anchors().empty() && !recipe_.training) {
    fail(Code::kInvalidArgument,
         "the data flow has no anchors, so a step would return nothing. Anchor a tensor");
  }
  recipe_.data_flow = to_string(flow_);
  for (const auto& [name, anchor] : flow_.anchors()) recipe_.anchors.push_back(name);
  if (auto* bytes = std::get_if<std::span<const std::byte>>(&recipe_.model)) {
    bytes_.assign(bytes->begin(), bytes->end());
    *bytes = bytes_;
  } else {
    recipe_.model = pinned(std::get<std::filesystem::path>(recipe_.model));
  }
  settings_.cache_dir = pinned(settings_.cache_dir);
  if (!settings.profile_dir.empty()) {
    profile_folder_ = pinned(settings.profile_dir) / (recipe_.training ? "training" : "inference");
  }
}

std::optional<Executable> SessionState::executable() const {
  const std::scoped_lock lock(mutex_);
  return executable_;
}

Executable SessionState::prepared() {
  if (auto ready = executable()) return *std::move(ready);
  const Claim claim(user_);
  return prepare();
}

std::map<std::string, Tensor> SessionState::zeroed_anchor_arrays() {
  const Executable ready = prepared();
  const step::Counts counts = step::Counts::of_inputs(flow_, ready);
  std::map<std::string, Tensor> arrays;
  for (const TensorSpec& spec : ready.outputs()) {
    arrays.emplace(spec.name,
                   zeroed_anchor_array(spec, counts.returned(flow_.anchors().at(spec.name))));
  }
  return arrays;
}

void SessionState::compile_and_export(const std::filesystem::path& path) {
  const Claim claim(user_);
  if (executable_) {
    save_export(recipe_, *executable_, path);
  } else {
    OpenModel model = open_model();
    adopt({export_session(recipe_, model, path, settings_)}, model);
  }
}

void SessionState::load_executable(const std::filesystem::path& path) {
  const Claim claim(user_);
  check_loadable(path);
  LoadOptions options = settings_.load;
  options.allow_foreign = false;
  OpenModel model = open_model();
  adopt(load_session(recipe_, model, path, options), model);
}

template <typename IO>
void SessionState::run(const IO& io, bool updates, const std::function<void()>& poll) {
  const Claim claim(user_);
  prepare();
  step::BatchRunner runner(*executable_, recorder_ ? recorder_->profiler() : nullptr, poll,
                           trainer(), updates);
  step::run(runner, flow_, io);
  if (recorder_) write_profile(profile_folder_, *executable_, recorder_.get());
}

template void SessionState::run(const StepIO&, bool, const std::function<void()>&);
template void SessionState::run(const StepIOCallback&, bool, const std::function<void()>&);

const Executable& SessionState::prepare() {
  if (!executable_) {
    OpenModel model = open_model();
    adopt({find_or_compile(recipe_, model, settings_)}, model);
  }
  return *executable_;
}

void SessionState::adopt(SessionBuild build, OpenModel& model) {
  check_anchors(build.executable, flow_);
  std::unique_ptr<ProfileRecorder> recorder;
  if (is_profiled()) {
    write_profile(profile_folder_, build.executable);
    recorder = std::make_unique<ProfileRecorder>(build.executable);
  }
  on_adopt(build, model);
  recorder_ = std::move(recorder);
  const std::scoped_lock lock(mutex_);
  executable_ = std::move(build.executable);
}

}  // namespace ingot
