#pragma once

#include <map>
#include <string>

#include "engine/source.h"

namespace ingot {

/// All that the compiler sees of a model, with the weights' values apart from the rest. Metadata
/// and where the weights are stored play no part. Exported files record it, so how it is computed
/// must not change.
struct ModelFingerprint {
  std::string graph;    ///< A digest.
  std::string outline;  ///< For people: the inputs and the operators.
  /// Digests by name. A tensor that is an attribute goes by its node's first output.
  std::map<std::string, std::string> weights;
};

/// Reads the whole model, external data included. `threads` is for hashing, and 0 for all.
ModelFingerprint fingerprint(const Source& source, int threads);

}  // namespace ingot
