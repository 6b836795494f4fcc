// A ModelManager that refuses every load, as the real one does outside ControlMode::kExplicit. A
// Service needs one, and the real one would bring every scheduler and backend into the fuzzers.
#include "server/repository/model_manager.h"

namespace ingot::server {

class ModelManager::State {};

// NOLINTBEGIN(performance-unnecessary-value-param): the real one keeps them.
ModelManager::ModelManager(ManagerOptions, Repository&, Executor&, const ResponseCache*, Hosts*) {}

ModelManager::~ModelManager() = default;

void ModelManager::load(std::string, ModelOverrides, Done done) {
  done(Error(Code::kUnavailable, "models are not loaded on request"));
}

void ModelManager::unload(std::string, bool, Done done) {
  done(Error(Code::kUnavailable, "models are not unloaded on request"));
}
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace ingot::server
