#pragma once

#include <sys/types.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/claim.h"
#include "engine/compilation.h"
#include "engine/profile.h"
#include "engine/step/batch_runner.h"
#include "ingot/session.h"

namespace ingot {

/// A session's executable, and how it gets one. It is all of an InferenceSession, and training
/// extends it. Methods take the Claim that they need, unless they are protected.
class SessionState {
 public:
  /// Copies the model's bytes, if the recipe has those. Fills in its anchors and data flow.
  SessionState(SessionRecipe recipe, DataFlow flow, SessionSettings settings);
  virtual ~SessionState() = default;

  [[nodiscard]] std::optional<Executable> executable() const;
  Executable prepared();
  [[nodiscard]] std::map<std::string, Tensor> zeroed_anchor_arrays();

  virtual void compile_and_export(const std::filesystem::path& path);
  void load_executable(const std::filesystem::path& path);

  /// `updates` matters only in training.
  template <typename IO>
  void run(const IO& io, bool updates, const std::function<void()>& poll);

 protected:
  [[nodiscard]] Claim claim() { return Claim(user_); }
  [[nodiscard]] const SessionRecipe& recipe() const { return recipe_; }
  [[nodiscard]] bool is_profiled() const { return !profile_folder_.empty(); }
  /// The session's executable, which it compiles if need be.
  const Executable& prepare();

  /// Throws if the session cannot take the file at `path`.
  virtual void check_loadable(const std::filesystem::path& /*path*/) const {}
  /// The last step in taking an executable for `model`. Changes nothing if it throws.
  virtual void on_adopt(const SessionBuild& /*build*/, OpenModel& /*model*/) {}
  /// Of a prepared session. Null for inference.
  virtual Trainer* trainer() { return nullptr; }

 private:
  [[nodiscard]] OpenModel open_model() const { return {recipe_, settings_.load.threads}; }
  /// Changes nothing if it throws.
  void adopt(SessionBuild build, OpenModel& model);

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

}  // namespace ingot
