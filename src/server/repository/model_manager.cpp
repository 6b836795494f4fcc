#include "server/repository/model_manager.h"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <ranges>
#include <set>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "server/repository/deployment.h"
#include "server/repository/uploaded_folder.h"
#include "server/scheduling/hosts.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxWaitingOrders = 1024;
constexpr std::size_t kMaxWaitingBytes = std::size_t{1} << 30;

/// A client's request to load or unload a model.
struct Order {
  enum class Kind : std::uint8_t { kLoad, kUnload, kUnloadWithSteps };
  enum class Asker : std::uint8_t { kClient, kModel, kWarmUp };

  Kind kind;
  std::string name;
  ModelOverrides overrides;
  ModelManager::Done done;
  Asker asker = Asker::kClient;
  /// AskingModel's.
  std::shared_ptr<Wait> wait;
};

Error stopping_error() { return {Code::kUnavailable, "the server is stopping"}; }

/// Each once, and spelt as the parent of its models' folders is.
std::vector<fs::path> distinct_repositories(const std::vector<fs::path>& paths) {
  for (const auto& [path, why] : list_models(paths).unreadable) {
    fail(Code::kInvalidArgument,
         "cannot read the model repository '{}': {}. Expected a local folder that holds a folder "
         "for each model",
         path.native(), why);
  }
  std::vector<fs::path> distinct;
  for (const fs::path& path : paths) {
    const auto is_same = [&](const fs::path& other) { return fs::equivalent(path, other); };
    if (std::ranges::none_of(distinct, is_same)) distinct.push_back((path / "x").parent_path());
  }
  return distinct;
}

void check_mode(const ManagerOptions& options) {
  const std::vector<std::string>& names = options.startup_models;
  if (!names.empty() && options.mode != ControlMode::kExplicit) {
    fail(Code::kInvalidArgument, "--load-model needs --model-control-mode=explicit");
  }
  if (names.size() > 1 && std::ranges::find(names, "*") != names.end()) {
    fail(Code::kInvalidArgument, "--load-model=* names every model, so it must be the only one");
  }
  if (options.mode == ControlMode::kPoll && options.poll_interval.count() <= 0) {
    fail(Code::kInvalidArgument, "--repository-poll-secs must be at least 0.001 for polling");
  }
}

void check_order(const Order& order) {
  try {
    check_model_name(order.name);
    const auto& [config, files] = order.overrides;
    if (!files.empty() && !config) {
      fail(Code::kInvalidArgument, "files need a configuration: send the parameter 'config' too");
    }
    for (const std::string& path : std::views::keys(files)) check_file_path(path);
  } catch (const Error& error) {
    fail(error.code(), "failed to {} the model, {}",
         order.kind == Order::Kind::kLoad ? "load" : "unload", error.what());
  }
}

std::size_t size_of(const Order& order) {
  const auto& [config, files] = order.overrides;
  std::size_t bytes = config ? config->size() : 0;
  for (const auto& [path, contents] : files) bytes += path.size() + contents.size();
  return bytes;
}

Look look_at(const Listing& listing) {
  Look look;
  for (const std::string& name : std::views::keys(listing.folders)) {
    look.models.emplace(name, take_snapshot(listing, name));
  }
  for (const fs::path& path : std::views::keys(listing.unreadable)) look.unreadable.insert(path);
  return look;
}

/// A version may be served, and have no instance that is ready.
void note_unreadiness(ModelStatus& line, const Repository& repository) {
  if (line.state != "READY") return;
  for (const std::shared_ptr<const Model>& model : repository.versions(line.name)) {
    if (std::to_string(model->version) != line.version) continue;
    if (std::string reason = model->scheduler->unready_reason(); !reason.empty()) {
      line.state = "UNAVAILABLE";
      line.reason = std::move(reason);
    }
  }
}

/// Gives the system the memory of the models that have gone, which malloc would keep.
void release_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace

class ModelManager::State {
 public:
  State(ManagerOptions options, Repository& repository, Executor& executor,
        const ResponseCache* cache, Hosts* hosts)
      : options_(std::move(options)),
        repository_(repository),
        hosts_(hosts),
        deployment_(options_.loader, repository, executor, cache, hosts, life_cycles_),
        folders_(distinct_repositories(options_.repositories)) {
    check_mode(options_);
    auto& progress = options_.loader.compile_settings.progress;
    progress = [this, outer = progress](std::string_view stage, double fraction) {
      if (stopping_) throw Error(Code::kCancelled, stopping_error().what());
      if (outer) outer(stage, fraction);
      if (stage == kHostedStage && loads_here()) attend_to_orders_of_models();
    };
  }

  ~State() { stop(); }

  void add(const std::string& name, const Executable& executable) {
    const Turn turn(*this);
    const Listing listing = list();
    if (deployment_.is_taken(listing, name)) {
      fail(Code::kInvalidArgument, "two models are named '{}': serve the file as OTHER_NAME=FILE",
           name);
    }
    deployment_.add(listing, {.name = name, .source = executable}, started_);
  }

  void add(const AddedModel& model) {
    check_model_name(model.name);
    if (model.version < 0) {
      fail(Code::kInvalidArgument, "model '{}': the version is {}, and cannot be negative",
           model.name, model.version);
    }
    const Turn turn = turn_to_add();
    if (stopping_) throw stopping_error();
    deployment_.add(list(), model, started_);
  }

  void add_repository(const fs::path& folder) {
    const Turn turn = turn_to_add();
    if (stopping_) throw stopping_error();
    const std::vector<fs::path> before = folders();
    std::vector<fs::path> after = before;
    after.push_back(distinct_repositories({folder}).front());
    const auto is_same = [&](const fs::path& other) {
      std::error_code ignored;
      return fs::equivalent(folder, other, ignored);
    };
    if (std::ranges::any_of(before, is_same)) return;

    const Listing listing = list_models(before);
    const Listing added = list_models({&after.back(), 1});
    for (const auto& [name, paths] : added.folders) {
      if (!deployment_.is_taken(listing, name)) continue;
      fail(Code::kInvalidArgument, "two models are named '{}': rename the folder '{}'", name,
           paths.front().native());
    }
    set_folders(std::move(after));
    if (!started_) return;
    std::set<std::string> names = names_to_start_with(added);
    std::erase_if(names, [&](const std::string& name) { return !added.folders.contains(name); });
    try {
      deployment_.load_all_or_none(list(), names);
    } catch (...) {
      set_folders(before);
      throw;
    }
  }

  void start() {
    {
      const Turn turn(*this);
      const Listing listing = list();
      deployment_.load_at_start(listing, names_to_start_with(listing));
      started_ = true;
    }
    const std::lock_guard lock(mutex_);
    if (stopping_ || options_.mode == ControlMode::kNone) return;
    thread_ = std::thread(options_.mode == ControlMode::kPoll ? &State::poll_until_stopped
                                                              : &State::take_orders_until_stopped,
                          this);
  }

  void stop() {
    std::unique_lock lock(mutex_);
    stopping_ = true;
    const std::deque<Order> refused = std::exchange(orders_, {});
    std::thread thread = std::move(thread_);
    lock.unlock();
    wake_.notify_all();
    for (const Order& order : refused) order.done(stopping_error());
    if (thread.joinable()) thread.join();
    // Waits for a load on any other thread to give up.
    const Turn turn(*this);
  }

  void submit(Order order) {
    try {
      require_explicit_mode();
      check_order(order);
      if (!loads_here()) return queue(order);
    } catch (...) {
      return order.done(current_error());
    }
    carry_out(std::move(order));
  }

  [[nodiscard]] std::vector<ModelStatus> index() const {
    std::vector<ModelStatus> lines = life_cycles_.lines(list());
    for (ModelStatus& line : lines) note_unreadiness(line, repository_);
    return lines;
  }

  [[nodiscard]] bool all_ready() const {
    return started_ && life_cycles_.all_required_are_served() &&
           std::ranges::all_of(repository_.all(), [](const std::shared_ptr<const Model>& model) {
             return model->scheduler->unready_reason().empty();
           });
  }

 private:
  /// The right to use `deployment_`. A thread that has it may take it again.
  class Turn {
   public:
    explicit Turn(State& state)
        : lock_(state.loading_mutex_),
          holder_(state.loading_thread_),
          previous_(holder_.exchange(std::this_thread::get_id())) {}
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { holder_ = previous_; }

   private:
    const std::lock_guard<std::recursive_mutex> lock_;
    std::atomic<std::thread::id>& holder_;
    const std::thread::id previous_;
  };

  [[nodiscard]] bool loads_here() const { return loading_thread_ == std::this_thread::get_id(); }

  [[nodiscard]] Turn turn_to_add() {
    if (hosts_ != nullptr && hosts_->warm_up_here()) {
      fail(Code::kInvalidArgument,
           "a model cannot add others during its warm-up: add them before it, or afterwards");
    }
    return Turn(*this);
  }

  [[nodiscard]] std::vector<fs::path> folders() const {
    const std::lock_guard lock(mutex_);
    return folders_;
  }

  void set_folders(std::vector<fs::path> folders) {
    const std::lock_guard lock(mutex_);
    folders_ = std::move(folders);
  }

  [[nodiscard]] Listing list() const { return list_models(folders()); }

  [[nodiscard]] std::set<std::string> names_to_start_with(const Listing& listing) const {
    std::set<std::string> names(options_.startup_models.begin(), options_.startup_models.end());
    if (names.erase("*") > 0 || options_.mode != ControlMode::kExplicit) {
      for (const std::string& name : std::views::keys(listing.folders)) names.insert(name);
    }
    return names;
  }

  void require_explicit_mode() const {
    if (options_.mode == ControlMode::kExplicit) return;
    // The first words are Triton's in both modes, and clients match them.
    fail(Code::kUnavailable,
         "explicit model load / unload is not allowed if polling is enabled{}: start the server "
         "with --model-control-mode=explicit",
         options_.mode == ControlMode::kNone ? ", nor in the control mode none" : "");
  }

  void require_room_for(const Order& order) const {
    if (stopping_) throw stopping_error();
    std::size_t bytes = size_of(order);
    for (const Order& waiting : orders_) bytes += size_of(waiting);
    if (orders_.size() >= kMaxWaitingOrders || (bytes > kMaxWaitingBytes && !orders_.empty())) {
      fail(Code::kUnavailable,
           "{} requests to load or unload a model are waiting already: try again later",
           orders_.size());
    }
  }

  /// Leaves `order` as it is if it throws.
  void queue(Order& order) {
    if (const AskingModel* model = AskingModel::here()) {
      order.asker = hosts_->warm_up_here() ? Order::Asker::kWarmUp : Order::Asker::kModel;
      order.wait = model->wait();
    }
    {
      const std::lock_guard lock(mutex_);
      require_room_for(order);
      orders_.push_back(std::move(order));
    }
    wake_.notify_all();
  }

  /// Needs the turn, or an order could be in the hands of a thread that waits for that.
  std::optional<Order> take_order(const std::function<bool(const Order&)>& is_wanted) {
    const std::lock_guard lock(mutex_);
    const auto found = std::ranges::find_if(orders_, is_wanted);
    if (found == orders_.end()) return {};
    Order order = std::move(*found);
    orders_.erase(found);
    return order;
  }

  /// Returns false if the manager stops instead.
  bool wait_for_order() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !orders_.empty(); });
    return !stopping_;
  }

  void take_orders_until_stopped() {
    while (wait_for_order()) {
      const Turn turn(*this);
      if (auto order = take_order([](const Order&) { return true; })) carry_out(std::move(*order));
    }
  }

  /// The code that a load waits for may itself wait for a model that has given an order. One that
  /// concerns a model being loaded can only wait, or fail if that load waits for it.
  void attend_to_orders_of_models() {
    const auto cannot_wait = [&](const Order& order) {
      return order.asker == Order::Asker::kWarmUp ||
             (order.asker == Order::Asker::kModel && !deployment_.is_loading(order.name));
    };
    while (std::optional<Order> order = take_order(cannot_wait)) carry_out(std::move(*order));

    std::optional<Error> cycle;
    const auto closes_cycle = [&](const Order& order) {
      if (!order.wait || !deployment_.is_loading(order.name)) return false;
      cycle = hosts_->load_waits().hold_up(*order.wait, order.name);
      return cycle.has_value();
    };
    while (const std::optional<Order> order = take_order(closes_cycle)) order->done(cycle);
  }

  void carry_out(Order order) {
    std::optional<Error> error;
    Listing listing;
    try {
      LoadWaits unused;
      const LoadWaits::Entry entry =
          (hosts_ != nullptr ? hosts_->load_waits() : unused).begin_order(order.wait);
      listing = list();
      if (order.kind == Order::Kind::kLoad) {
        deployment_.load(listing, order.name, order.overrides);
      } else {
        deployment_.unload(order.name, order.kind == Order::Kind::kUnloadWithSteps);
      }
    } catch (...) {
      error = current_error();
      if (error->code() == Code::kCancelled) error = stopping_error();
    }
    deployment_.forget_departed(listing);
    order.overrides = {};
    release_free_memory();
    std::exchange(order.done, nullptr)(std::move(error));
  }

  /// Returns false if the manager stops instead.
  bool wait_for_next_poll() {
    std::unique_lock lock(mutex_);
    return !wake_.wait_for(lock, options_.poll_interval, [&] { return stopping_.load(); });
  }

  Snapshots tried() {
    const Turn turn(*this);
    return deployment_.tried();
  }

  void poll_until_stopped() {
    Look previous{.models = tried()};
    while (wait_for_next_poll()) {
      try {
        previous = poll(previous);
      } catch (...) {
        const Error error = current_error();
        if (error.code() != Code::kCancelled) log::error("a poll failed: {}", error.what());
      }
    }
  }

  Look poll(const Look& previous) {
    const Turn turn(*this);
    const Listing listing = list();
    for (const auto& [path, why] : listing.unreadable) {
      if (previous.unreadable.contains(path)) continue;
      log::warning("cannot read the model repository '{}': {}. Its models stay as they are",
                   path.native(), why);
    }
    Look now = look_at(listing);
    const PollPlan plan = plan_poll(deployment_.tried(), previous, now);
    deployment_.carry_out(plan, listing, now);
    deployment_.forget_departed(listing);
    if (!plan.load.empty() || !plan.unload.empty()) release_free_memory();
    return now;
  }

  ManagerOptions options_;
  const Repository& repository_;
  Hosts* const hosts_;
  LifeCycles life_cycles_;
  std::atomic<bool> started_ = false;

  std::recursive_mutex loading_mutex_;
  std::atomic<std::thread::id> loading_thread_;
  Deployment deployment_;

  mutable std::mutex mutex_;
  /// The repositories.
  std::vector<fs::path> folders_;
  std::condition_variable wake_;
  std::atomic<bool> stopping_ = false;
  std::deque<Order> orders_;
  std::thread thread_;
};

ModelManager::ModelManager(ManagerOptions options, Repository& repository, Executor& executor,
                           const ResponseCache* cache, Hosts* hosts)
    : state_(std::make_unique<State>(std::move(options), repository, executor, cache, hosts)) {}

ModelManager::~ModelManager() = default;

void ModelManager::add(const std::string& name, const Executable& executable) {
  state_->add(name, executable);
}

void ModelManager::add(AddedModel model) { state_->add(AddedModel(std::move(model))); }

void ModelManager::add_repository(const fs::path& folder) { state_->add_repository(folder); }

void ModelManager::start() { state_->start(); }

void ModelManager::stop() { state_->stop(); }

void ModelManager::load(std::string name, ModelOverrides overrides, Done done) {
  state_->submit({Order::Kind::kLoad, std::move(name), std::move(overrides), std::move(done)});
}

void ModelManager::unload(std::string name, bool with_dependents, Done done) {
  const Order::Kind kind = with_dependents ? Order::Kind::kUnloadWithSteps : Order::Kind::kUnload;
  state_->submit({kind, std::move(name), {}, std::move(done)});
}

std::vector<ModelStatus> ModelManager::index(bool only_ready) const {
  std::vector<ModelStatus> lines = state_->index();
  if (only_ready) std::erase_if(lines, [](const auto& line) { return line.state != "READY"; });
  return lines;
}

bool ModelManager::all_ready() const { return state_->all_ready(); }

}  // namespace ingot::server
