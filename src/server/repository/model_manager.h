#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/repository/loader.h"
#include "server/repository/repository.h"

namespace ingot::server {

enum class ControlMode : std::uint8_t { kNone, kExplicit, kPoll };

struct ManagerOptions {
  /// Folders that hold a folder for each model.
  std::vector<std::filesystem::path> repositories;
  ControlMode mode = ControlMode::kNone;
  /// What kExplicit loads at the start: names, or "*" alone.
  std::vector<std::string> startup_models;
  std::chrono::milliseconds poll_interval = std::chrono::seconds(15);
  LoaderOptions loader;
};

/// A line of the repository's index.
struct ModelStatus {
  std::string name;
  /// Empty for a model of which no version has been loaded.
  std::string version;
  /// "READY", "UNAVAILABLE", "LOADING" or "UNLOADING"; empty if nobody has asked for the model.
  std::string state;
  std::string reason;
};

/// What a client may send with a request to load a model.
struct ModelOverrides {
  std::optional<std::string> config_json;
  /// Contents by path, such as "1/model.onnx". If there are any, they are the model's whole folder.
  std::map<std::string, std::string> files;
};

/// Decides which models are served, and loads them one at a time on a thread of its own.
/// Thread-safe.
class ModelManager {
 public:
  /// Called once, on any thread. It must neither block nor throw.
  using Done = std::function<void(std::optional<Error>)>;

  /// Throws if the options contradict each other or a repository is not a folder. Loads nothing.
  /// The references and pointers, which may be null, must outlive the models' requests.
  ModelManager(ManagerOptions options, Repository& repository, Executor& executor,
               const ResponseCache* cache, Hosts* hosts = nullptr);
  ~ModelManager();

  /// Serves a model that is in no repository, and that clients can neither reload nor unload.
  /// Throws if the name is taken. Call it before start().
  void add(const std::string& name, const Executable& executable);

  /// The same for one version, beside any others that were added under its name. These two may be
  /// called at any time before stop(). They load on the caller's thread, when no other load runs,
  /// and throw if that fails.
  void add(AddedModel model);
  /// Once the manager has started, it loads from the folder what its mode loads at the start.
  void add_repository(const std::filesystem::path& folder);

  /// Loads what the mode loads at the start, on the caller's thread, and then begins to poll or to
  /// take requests. A model that fails is logged and shown in index(). Throws only if interrupted.
  void start();
  /// Ends any compilation, and fails the requests that wait and all later ones. Every `Done` so far
  /// has been called when it returns.
  void stop();

  /// These need ControlMode::kExplicit. A load that fails leaves what was served. The dependents
  /// are, as Triton calls them, the steps that were loaded only for this ensemble's sake. Called
  /// by a backend while it is being loaded, and on that thread, they act before they return.
  void load(std::string name, ModelOverrides overrides, Done done);
  void unload(std::string name, bool with_dependents, Done done);

  /// By name, then version. Reads the repositories' folders.
  [[nodiscard]] std::vector<ModelStatus> index(bool only_ready) const;
  /// Whether every model that should be served is, and can answer. Never waits for a load.
  [[nodiscard]] bool all_ready() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ingot::server
