#include "server/grpc/call_loop.h"

#include <grpcpp/alarm.h>

#include <future>
#include <mutex>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "server/grpc/generic_call.h"

namespace ingot::server::rpc {
namespace {

/// How many calls stand ready for clients. gRPC keeps any others waiting.
constexpr int kReadyCalls = 16;
/// The server has at most this many open calls for each connection that it allows.
constexpr std::size_t kCallsPerConnection = 16;
constexpr auto kTickPeriod = std::chrono::milliseconds(100);

/// The tasks from other threads. Many that come together wake the loop once.
class QueueMailbox final : public Mailbox, private Completion {
 public:
  explicit QueueMailbox(grpc::CompletionQueue& queue) : queue_(queue) {}

  void post(const std::weak_ptr<Call>& call, std::function<void()> task) override {
    send([&] { letters_.push_back({call, std::move(task)}); });
  }

  /// For a task that concerns no one call.
  void post(std::function<void()> task) {
    send([&] { letters_.push_back({std::nullopt, std::move(task)}); });
  }

  /// Drops all later tasks, and shuts the queue down after the earlier ones.
  void close() {
    send([&] { closed_ = true; });
  }

 private:
  struct Letter {
    std::optional<std::weak_ptr<Call>> call;
    std::function<void()> task;
  };

  void send(const auto& change) {
    {
      const std::lock_guard lock(mutex_);
      if (closed_) return;
      change();
      if (std::exchange(ringing_, true)) return;
    }
    // The queue is still there, since it is shut down only from complete().
    bell_.Set(&queue_, gpr_inf_past(GPR_CLOCK_MONOTONIC), tag());
  }

  void complete(bool) override {
    std::unique_lock lock(mutex_);
    opened_.swap(letters_);
    ringing_ = false;
    const bool last = closed_;
    lock.unlock();

    for (const Letter& letter : opened_) {
      if (!letter.call) {
        letter.task();
      } else if (const auto call = letter.call->lock()) {
        static_cast<GenericCall&>(*call).run(letter.task);
      }
    }
    opened_.clear();
    if (last) queue_.Shutdown();
  }

  grpc::CompletionQueue& queue_;
  grpc::Alarm bell_;
  /// Only the loop's thread uses it.
  std::vector<Letter> opened_;

  std::mutex mutex_;
  std::vector<Letter> letters_;
  bool ringing_ = false;
  bool closed_ = false;
};

}  // namespace

class CallLoop::State final : private GenericCall::Owner {
 public:
  State(LoopContext& context, grpc::ServerCompletionQueue& queue)
      : context_(context), queue_(queue), mailbox_(std::make_shared<QueueMailbox>(queue)) {
    for (int i = 0; i < kReadyCalls; ++i) await_client();
    thread_ = std::jthread([this] { run(); });
  }

  ~State() {
    // No operation may start on a queue that has been shut down.
    is_empty_.wait();
    mailbox_->post([this] {
      if (ticking_) ticker_.Cancel();
    });
    mailbox_->close();
  }

  void drain() {
    mailbox_->post([this] {
      draining_ = true;
      for (const auto& call : calls_) {
        if (call->has_client()) call->drain();
      }
    });
  }

  void wait_until(Clock::time_point deadline) const { is_empty_.wait_until(deadline); }

 private:
  void run() {
    void* tag = nullptr;
    bool ok = false;
    while (queue_.Next(&tag, &ok)) static_cast<Completion*>(tag)->complete(ok);
  }

  void await_client() {
    const auto& call = calls_.emplace_front(
        std::make_shared<GenericCall>(static_cast<Owner&>(*this), context_.limits));
    call->place = calls_.begin();
    call->await_client(context_.service, queue_);
  }

  std::unique_ptr<Handler> admit(GenericCall& call) override {
    ++clients_;
    const std::size_t open = context_.open_calls.fetch_add(1, std::memory_order_relaxed);
    await_client();
    keep_ticking();
    if (open >= kCallsPerConnection * context_.limits.max_connections) {
      fail(Code::kUnavailable,
           "{} calls are open already, {} for each of --max-connections. Try again later, or raise "
           "that",
           open, kCallsPerConnection);
    }
    if (draining_) throw stopping_error();
    return context_.dispatch(call);
  }

  void release(GenericCall& call) override {
    if (call.has_client()) {
      --clients_;
      context_.open_calls.fetch_sub(1, std::memory_order_relaxed);
    }
    calls_.erase(call.place);
    if (calls_.empty()) emptied_.set_value();
  }

  [[nodiscard]] std::shared_ptr<Mailbox> mailbox() const override { return mailbox_; }

  void keep_ticking() {
    if (clients_ == 0 || std::exchange(ticking_, true)) return;
    ticker_.Set(&queue_, gpr_time_from_millis(kTickPeriod.count(), GPR_TIMESPAN), ticked_.tag());
  }

  void on_tick(bool) {
    ticking_ = false;
    const Clock::time_point now = Clock::now();
    for (const auto& call : calls_) {
      if (call->has_client()) call->tick(now);
    }
    keep_ticking();
  }

  LoopContext& context_;
  grpc::ServerCompletionQueue& queue_;
  const std::shared_ptr<QueueMailbox> mailbox_;

  /// With those that stand ready, so it is empty only once the server has been shut down.
  GenericCall::List calls_;
  std::size_t clients_ = 0;
  bool draining_ = false;
  std::promise<void> emptied_;
  const std::future<void> is_empty_ = emptied_.get_future();

  grpc::Alarm ticker_;
  Calls<State, &State::on_tick> ticked_{this};
  bool ticking_ = false;

  std::jthread thread_;
};

CallLoop::CallLoop(LoopContext& context, grpc::ServerCompletionQueue& queue)
    : state_(std::make_unique<State>(context, queue)) {}

CallLoop::~CallLoop() = default;

void CallLoop::drain() { state_->drain(); }
void CallLoop::wait_until(Clock::time_point deadline) const { state_->wait_until(deadline); }

}  // namespace ingot::server::rpc
