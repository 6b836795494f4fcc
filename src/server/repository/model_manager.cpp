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

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxWaitingOrders = 1024;
constexpr std::size_t kMaxWaitingBytes = std::size_t{1} << 30;

/// A client's request to load or unload a model.
struct Order {
  enum class Kind : std::uint8_t { kLoad, kUnload, kUnloadWithSteps };

  Kind kind;
  std::string name;
  ModelOverrides overrides;
  ModelManager::Done done;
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
        const ResponseCache* cache)
      : options_(std::move(options)),
        deployment_(options_.loader, repository, executor, cache, life_cycles_) {
    check_mode(options_);
    options_.repositories = distinct_repositories(options_.repositories);
    auto& progress = options_.loader.compile_settings.progress;
    progress = [this, outer = progress](std::string_view stage, double fraction) {
      if (stopping_) throw Error(Code::kCancelled, stopping_error().what());
      if (outer) outer(stage, fraction);
    };
  }

  ~State() { stop(); }

  void add(const std::string& name, const Executable& executable) {
    deployment_.add(list(), name, executable);
  }

  void start() {
    const Listing listing = list();
    std::set<std::string> names(options_.startup_models.begin(), options_.startup_models.end());
    if (names.erase("*") > 0 || options_.mode != ControlMode::kExplicit) {
      for (const std::string& name : std::views::keys(listing.folders)) names.insert(name);
    }
    deployment_.load_at_start(listing, names);
    started_ = true;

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
  }

  void submit(Order order) {
    try {
      require_explicit_mode();
      check_order(order);
      const std::lock_guard lock(mutex_);
      require_room_for(order);
      orders_.push_back(std::move(order));
    } catch (...) {
      return order.done(current_error());
    }
    wake_.notify_all();
  }

  [[nodiscard]] std::vector<ModelStatus> index() const { return life_cycles_.lines(list()); }

  [[nodiscard]] bool all_ready() const {
    return started_ && life_cycles_.all_required_are_served();
  }

 private:
  [[nodiscard]] Listing list() const { return list_models(options_.repositories); }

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

  std::optional<Order> next_order() {
    std::unique_lock lock(mutex_);
    wake_.wait(lock, [&] { return stopping_ || !orders_.empty(); });
    if (stopping_) return std::nullopt;
    Order order = std::move(orders_.front());
    orders_.pop_front();
    return order;
  }

  void take_orders_until_stopped() {
    Listing listing;
    while (std::optional<Order> order = next_order()) {
      std::optional<Error> error;
      try {
        listing = list();
        if (order->kind == Order::Kind::kLoad) {
          deployment_.load(listing, order->name, order->overrides);
        } else {
          deployment_.unload(order->name, order->kind == Order::Kind::kUnloadWithSteps);
        }
      } catch (...) {
        error = current_error();
        if (error->code() == Code::kCancelled) error = stopping_error();
      }
      deployment_.forget_departed(listing);
      order->overrides = {};
      release_free_memory();
      order->done(std::move(error));
    }
  }

  /// Returns false if the manager stops instead.
  bool wait_for_next_poll() {
    std::unique_lock lock(mutex_);
    return !wake_.wait_for(lock, options_.poll_interval, [&] { return stopping_.load(); });
  }

  void poll_until_stopped() {
    Look previous{.models = deployment_.tried()};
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
  LifeCycles life_cycles_;
  /// The caller's until start() returns, and then the thread's.
  Deployment deployment_;
  std::atomic<bool> started_ = false;

  std::mutex mutex_;
  std::condition_variable wake_;
  std::atomic<bool> stopping_ = false;
  std::deque<Order> orders_;
  std::thread thread_;
};

ModelManager::ModelManager(ManagerOptions options, Repository& repository, Executor& executor,
                           const ResponseCache* cache, Hosts*)
    : state_(std::make_unique<State>(std::move(options), repository, executor, cache)) {}

ModelManager::~ModelManager() = default;

void ModelManager::add(const std::string& name, const Executable& executable) {
  state_->add(name, executable);
}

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
