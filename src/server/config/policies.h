// A configuration's scheduler as that scheduler's policy. These throw if it makes no sense.
#pragma once

#include <filesystem>
#include <vector>

#include "server/config/config.h"
#include "server/config/signature.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/ensemble.h"
#include "server/scheduling/sequence_batcher.h"

namespace ingot::server {

/// With `may_join` false, each request runs alone whatever the configuration says.
BatchPolicy batch_policy(const Config& config, bool may_join);
SequencePolicy sequence_policy(const Config& config, bool may_join,
                               const std::filesystem::path& model_folder);
EnsemblePolicy ensemble_policy(const Config& config);

std::vector<ControlInput> control_inputs(const Config& config);

}  // namespace ingot::server
