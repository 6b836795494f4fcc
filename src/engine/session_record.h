#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "engine/model_fingerprint.h"
#include "engine/session_build.h"

namespace ingot {

/// What a session's executable was made for: the contents of its INGOT_SECTION_SESSION.
struct SessionRecord {
  ModelFingerprint model;
  std::string data_flow;
  std::string anchors;
  std::string options;  ///< All but the targets.
  /// By name, the options that shape a file that trains. Empty for inference.
  std::map<std::string, std::string> training;

  /// Leaves `model` empty.
  static SessionRecord of(const SessionRecipe& recipe);

  [[nodiscard]] std::string encode() const;
  /// Nothing if the section is missing or malformed. Unknown keys are skipped.
  static std::optional<SessionRecord> in(const Executable& executable);
};

/// A phrase for each of graph, constant weights, data flow, options and training options that
/// differs.
std::vector<std::string> differences(const SessionRecord& file, const SessionRecord& session);

}  // namespace ingot
