#pragma once

#include <map>
#include <string>

#include "onnx/model.h"

namespace ingot {

/// All that the compiler sees of a model, with the weights' values apart from the rest. Metadata
/// and where the weights are stored play no part. Exported files record it, so how it is computed
/// must not change.
struct ModelFingerprint {
  std::string graph;    ///< A digest.
  std::string outline;  ///< For people: the inputs and the operators.
  std::string stages;   ///< A digest of the nodes' marks, which only training reads.
  /// Digests by name. A tensor that is an attribute goes by its node's first output.
  std::map<std::string, std::string> weights;

  /// Takes the digest of the main graph's initializer `name` from `other`. True if it was another.
  bool take_weight_from(const ModelFingerprint& other, const std::string& name);
};

/// `threads` is for hashing, and 0 for all.
ModelFingerprint fingerprint(const onnx::ModelDef& model, int threads);

}  // namespace ingot
