// What the engine and its child process, ingot-compile, say to each other. Both come from one
// build, so this is private and free to change.
//
// The request is the child's standard input. Its standard output is one event a line. It exits
// with 0 once the executable is written, and with 1 after a failure event.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ingot/compile_options.h"
#include "ingot/error.h"
#include "ingot/training_options.h"

namespace ingot {

struct TrainingRequest {
  TrainingOptions options;
  /// The model's fingerprint, of which the compiler makes the identity that checkpoints carry.
  std::string graph_digest;
  std::map<std::string, std::string> weight_digests;
};

struct CompileRequest {
  /// Where to read the ONNX bytes; may be an inherited descriptor under /proc/self/fd.
  std::filesystem::path model;
  /// The model's own path, which external data is relative to; empty if it came as bytes.
  std::filesystem::path origin;
  /// Written in place; the engine syncs and renames it.
  std::filesystem::path output;
  /// A folder for the IR after each pass; empty for none.
  std::filesystem::path dump_ir;
  std::string source_digest;
  /// With "host" already replaced by a real target.
  CompileOptions options;
  /// Tensors to return instead of the model's outputs; empty for those.
  std::vector<std::string> anchors;
  /// The executable's session section; empty for none.
  std::string session_record;
  /// If set, the executable trains, and no anchors means no outputs.
  std::optional<TrainingRequest> training;
};

struct CompileProgress {
  std::string stage;
  double fraction = 0;  ///< Of the whole compilation.
};

using CompileEvent = std::variant<CompileProgress, Error>;

/// Equal options give equal bytes, so this also serves in a cache key.
std::string encode(const CompileOptions& options);

/// Likewise. It leaves out the learning rate and the seed, which do not shape an executable.
std::string encode(const TrainingOptions& options);

std::string encode(const CompileRequest& request);
CompileRequest decode_request(std::string_view bytes);

/// One line, without its newline.
std::string encode(const CompileEvent& event);
CompileEvent decode_event(std::string_view line);

}  // namespace ingot
