#include "ingot/session.h"

#include "engine/session_state.h"

namespace ingot {

Session::Session(std::unique_ptr<SessionState> state) : state_(std::move(state)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

void Session::prepare() { state_->prepared(); }

void Session::compile_and_export(const std::filesystem::path& path) {
  state_->compile_and_export(path);
}

void Session::load_executable(const std::filesystem::path& path) { state_->load_executable(path); }

bool Session::from_cache() const {
  const std::optional<Executable> executable = state_->executable();
  return executable && executable->from_cache();
}

std::string Session::report() { return std::string(state_->prepared().report()); }

std::map<std::string, Tensor> Session::init_anchor_arrays() {
  return state_->zeroed_anchor_arrays();
}

void Session::run(const StepIO& io, const std::function<void()>& poll) {
  state_->run(io, true, poll);
}

void Session::run(const StepIOCallback& io, const std::function<void()>& poll) {
  state_->run(io, true, poll);
}

InferenceSession::InferenceSession(const std::filesystem::path& model, DataFlow data_flow,
                                   CompileOptions options, SessionSettings settings)
    : Session(std::make_unique<SessionState>(
          SessionRecipe{.model = model, .options = std::move(options)}, std::move(data_flow),
          std::move(settings))) {}

InferenceSession::InferenceSession(std::span<const std::byte> model, DataFlow data_flow,
                                   CompileOptions options, SessionSettings settings)
    : Session(std::make_unique<SessionState>(
          SessionRecipe{.model = model, .options = std::move(options)}, std::move(data_flow),
          std::move(settings))) {}

}  // namespace ingot
