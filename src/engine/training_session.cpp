#include "core/fail.h"
#include "core/log.h"
#include "engine/merged_weights.h"
#include "engine/save_model.h"
#include "engine/session_state.h"
#include "engine/trainer.h"
#include "engine/training_checks.h"
#include "ingot/session.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

class TrainingState final : public SessionState {
 public:
  TrainingState(SessionRecipe::Model model, DataFlow flow, TrainingOptions training,
                CompileOptions options, SessionSettings settings)
      : SessionState({.model = std::move(model),
                      .options = std::move(options),
                      .training = checked(std::move(training))},
                     std::move(flow), std::move(settings)),
        trainer_(*recipe().training, is_profiled()) {}

  /// For what needs no Claim.
  Trainer& shared_trainer() { return trainer_; }

  /// Calls `action` with the started trainer, under a Claim.
  auto with_trainer(const auto& action) {
    const Claim held = claim();
    return action(*trainer());
  }

  void compile_and_export(const fs::path& path) override {
    SessionState::compile_and_export(path);
    if (trainer_.has_changed() || has_other_weights_) {
      log::warning(
          "'{}' holds the weights that it was compiled with, which are not this session's. Keep "
          "those with save_checkpoint or save_model.",
          path.string());
    }
  }

  void save_checkpoint(const fs::path& path) {
    with_trainer([&](Trainer& trainer) {
      check_not_the_model(recipe(), path, "save a checkpoint as");
      source_->check_not_its_data(path);
      make_folder_for(path);
      trainer.save(path);
    });
  }

  void save_model(const fs::path& path, const std::optional<std::vector<std::string>>& outputs) {
    with_trainer([&](Trainer& trainer) {
      ingot::save_model(*source_,
                        {.weights = trainer.weights(),
                         .loss = recipe().training->loss,
                         .outputs = outputs,
                         .options = recipe().options},
                        path);
    });
  }

 private:
  void check_loadable(const fs::path& path) const override {
    if (!trainer_.has_changed()) return;
    fail(Code::kInvalidArgument,
         "cannot load '{}': that would start again from the model's weights, and this session's "
         "have changed. Load it into a new session, and move a checkpoint there if need be",
         path.string());
  }

  void on_adopt(const SessionBuild& build, OpenModel& model) override {
    warn_of_merged_weights(model.source()->read().graph, build.executable);
    // Otherwise it starts on first use: a file for another processor can only be exported.
    if (trainer_.has_started() || !build.weights.empty()) {
      trainer_.start(build.executable, build.weights);
    }
    has_other_weights_ = !build.weights.empty();
    source_ = model.source();
  }

  Trainer* trainer() override {
    const Executable& ready = prepare();
    if (!trainer_.has_started()) trainer_.start(ready, {});
    return &trainer_;
  }

  Trainer trainer_;
  /// Kept for save_model, as the file may be replaced meanwhile, not least by save_model.
  std::shared_ptr<const Source> source_;
  /// Whether the executable was compiled with other weights than the model's.
  std::atomic<bool> has_other_weights_ = false;
};

TrainingState& training(SessionState& state) { return static_cast<TrainingState&>(state); }

}  // namespace

TrainingSession::TrainingSession(const fs::path& model, DataFlow data_flow,
                                 TrainingOptions training, CompileOptions options,
                                 SessionSettings settings)
    : Session(std::make_unique<TrainingState>(model, std::move(data_flow), std::move(training),
                                              std::move(options), std::move(settings))) {}

TrainingSession::TrainingSession(std::span<const std::byte> model, DataFlow data_flow,
                                 TrainingOptions training, CompileOptions options,
                                 SessionSettings settings)
    : Session(std::make_unique<TrainingState>(model, std::move(data_flow), std::move(training),
                                              std::move(options), std::move(settings))) {}

std::int64_t TrainingSession::steps() const { return training(state()).shared_trainer().steps(); }

double TrainingSession::learning_rate() const {
  return training(state()).shared_trainer().learning_rate();
}

void TrainingSession::set_learning_rate(double learning_rate) {
  check_learning_rate("learning rate", learning_rate);
  training(state()).shared_trainer().set_learning_rate(learning_rate);
}

void TrainingSession::run(const StepIO& io, Program program, const std::function<void()>& poll) {
  state().run(io, program == Program::kTrain, poll);
}

void TrainingSession::run(const StepIOCallback& io, Program program,
                          const std::function<void()>& poll) {
  state().run(io, program == Program::kTrain, poll);
}

std::map<std::string, Tensor> TrainingSession::read_weights() {
  return training(state()).with_trainer([](Trainer& trainer) { return trainer.read(); });
}

void TrainingSession::write_weights(const std::map<std::string, Tensor>& weights) {
  training(state()).with_trainer([&](Trainer& trainer) { trainer.write(weights); });
}

void TrainingSession::save_checkpoint(const fs::path& path) {
  training(state()).save_checkpoint(path);
}

void TrainingSession::load_checkpoint(const fs::path& path) {
  training(state()).with_trainer([&](Trainer& trainer) { trainer.load(path); });
}

void TrainingSession::save_model(const fs::path& path,
                                 const std::optional<std::vector<std::string>>& outputs) {
  training(state()).save_model(path, outputs);
}

}  // namespace ingot
