// A real server without listeners, whose hosted backends a test scripts.
#pragma once

#include <fmt/format.h>
#include <gmock/gmock.h>

#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>

#include "fakes.h"
#include "server/protocol/call.h"
#include "server/server.h"

namespace ingot::server {

constexpr std::chrono::seconds kPatience(60);

[[nodiscard]] inline bool eventually(const std::function<bool()>& condition) {
  const Clock::time_point deadline = Clock::now() + kPatience;
  while (!condition()) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

/// Holds threads until it is opened, and counts them.
class Turnstile {
 public:
  void pass() {
    std::unique_lock lock(mutex_);
    ++arrived_;
    changed_.notify_all();
    changed_.wait_for(lock, 2 * kPatience, [&] { return open_; });
  }
  void open() {
    const std::lock_guard lock(mutex_);
    open_ = true;
    changed_.notify_all();
  }
  [[nodiscard]] bool await(int count) {
    std::unique_lock lock(mutex_);
    return changed_.wait_for(lock, kPatience, [&] { return arrived_ >= count; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  int arrived_ = 0;
  bool open_ = false;
};

inline Tensor number(std::int32_t value) {
  return tensor_of<std::int32_t>(DType::kInt32, {1}, {value});
}
inline std::int32_t input_of(const Job& job) {
  return job.request().inputs[0]->elements<std::int32_t>()[0];
}

/// What the instances of a scripted model do. By default each answers with its index.
struct Script {
  std::function<void(const Hosting&)> load = [](const Hosting&) {};
  std::function<void(const Hosting&, Job&)> run = [](const Hosting& hosting, Job& job) {
    job.respond({.outputs = {number(static_cast<std::int32_t>(hosting.index))}});
  };
  std::function<void()> finalize = [] {};
  std::function<void()> interrupt = [] {};
  /// A bit for each instance.
  std::atomic<unsigned> unready = 0;
  std::atomic<int> finalized = 0;
};

class ScriptedBackend final : public Backend {
 public:
  ScriptedBackend(std::shared_ptr<Script> script, const Hosting& hosting)
      : script_(std::move(script)), hosting_(hosting) {
    script_->load(hosting);
  }
  ~ScriptedBackend() override {
    script_->finalize();
    ++script_->finalized;
  }

  void execute(std::span<Job> batch, int /*threads*/) override {
    for (Job& job : batch) script_->run(hosting_, job);
  }
  [[nodiscard]] std::string unready_reason() const override {
    return (script_->unready >> hosting_.index & 1) != 0 ? "it is ill" : "";
  }
  void interrupt() override { script_->interrupt(); }

 private:
  const std::shared_ptr<Script> script_;
  const Hosting& hosting_;
};

class Hosted : public testing::Test {
 protected:
  /// A model from "x" to "y". `more` is further members of its configuration.
  static std::string config_with(const std::string& more) {
    return R"({"input": [{"name": "x", "data_type": "TYPE_INT32", "dims": [1]}],
               "output": [{"name": "y", "data_type": "TYPE_INT32", "dims": [1]}])" +
           (more.empty() ? "" : ", " + more) + "}";
  }

  Server& server() { return server_ ? *server_ : server_.emplace(options); }
  void destroy_server() { server_.reset(); }

  void add(const std::string& more = "", const std::string& name = "m", std::int64_t version = 1,
           const std::shared_ptr<Script>& own = nullptr) {
    const BackendLoader loader = [used = own ? own : script](const BackendSetup& setup) {
      return std::make_shared<ScriptedBackend>(used, *setup.hosting);
    };
    server().manager().add({name, version, config_with(more), loader});
  }

  /// The final answer: its "y", or its error.
  std::future<std::string> ask(Call call = {}, std::int32_t x = 0) {
    if (call.model.empty()) call.model = "m";
    call.inputs = {{"x", number(x)}};
    const auto promise = std::make_shared<std::promise<std::string>>();
    std::future<std::string> future = promise->get_future();
    last_call =
        start_call(server().service(), std::move(call), {}, [promise](const Answer& answer) {
          if (!answer.final) return;
          if (answer.error) return promise->set_value(answer.error->what());
          if (answer.outputs.empty()) return promise->set_value("nothing");
          promise->set_value(std::to_string(answer.outputs[0].tensor.elements<std::int32_t>()[0]));
        });
    return future;
  }

  static std::string get(std::future<std::string> future) {
    return future.wait_for(kPatience) == std::future_status::ready ? future.get() : "no answer";
  }

  static Call step(std::uint64_t sequence, bool start = false) {
    return {.parameters = {{"sequence_id", sequence}, {"sequence_start", start}}};
  }

  ServerOptions options{.threads = 1};
  const std::shared_ptr<Script> script = std::make_shared<Script>();
  const std::shared_ptr<Turnstile> gate = std::make_shared<Turnstile>();
  CancellationToken last_call;

 private:
  void TearDown() override {
    gate->open();
    destroy_server();
  }

  std::optional<Server> server_;
};

}  // namespace ingot::server
