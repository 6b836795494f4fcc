#pragma once

#include <grpcpp/generic/async_generic_service.h>

#include <functional>
#include <list>
#include <memory>
#include <optional>

#include "server/grpc/call.h"
#include "server/protocol/listen_options.h"

namespace ingot::server::rpc {

/// What a completion queue's tags point to.
class Completion {
 public:
  virtual void complete(bool ok) = 0;

  [[nodiscard]] void* tag() { return this; }

 protected:
  ~Completion() = default;
};

/// A Completion that calls a method of its owner.
template <typename Owner, void (Owner::*kMethod)(bool)>
class Calls final : public Completion {
 public:
  explicit Calls(Owner* owner) : owner_(owner) {}

  void complete(bool ok) override { (owner_->*kMethod)(ok); }

 private:
  Owner* const owner_;
};

/// A Call on gRPC's generic service. It lives on the thread that empties its completion queue.
class GenericCall final : public Call, public std::enable_shared_from_this<GenericCall> {
 public:
  using List = std::list<std::shared_ptr<GenericCall>>;

  class Owner {
   public:
    /// A client has made the call. Returns its handler, or throws to refuse it.
    virtual std::unique_ptr<Handler> admit(GenericCall& call) = 0;
    /// gRPC has done with the call, which may now be destroyed.
    virtual void release(GenericCall& call) = 0;
    [[nodiscard]] virtual std::shared_ptr<Mailbox> mailbox() const = 0;

   protected:
    ~Owner() = default;
  };

  GenericCall(Owner& owner, const Limits& limits) : owner_(owner), limits_(limits) {}

  /// Stands ready to be a client's next call.
  void await_client(grpc::AsyncGenericService& service, grpc::ServerCompletionQueue& queue);
  [[nodiscard]] bool has_client() const { return has_client_; }

  /// These do not release the call.
  void run(const std::function<void()>& task);
  void tick(Clock::time_point now);
  void drain();

  [[nodiscard]] std::string_view method() const override { return context_.method(); }
  [[nodiscard]] std::optional<std::string_view> header(std::string_view name) const override;
  [[nodiscard]] std::vector<Header> headers() const override;
  [[nodiscard]] Clock::time_point deadline() const override;
  [[nodiscard]] Courier courier() override { return {owner_.mailbox(), weak_from_this()}; }
  void read() override;
  void write(Outgoing message) override;
  [[nodiscard]] std::size_t unwritten() const override { return unwritten_; }
  void finish(Status status, std::optional<Outgoing> last) override;
  void abort(const Status& status) override;

  /// For the owner.
  List::iterator place;

 private:
  void on_client(bool ok);
  void on_read(bool ok);
  void on_written(bool ok);
  void on_done(bool);

  /// Runs `action` unless the call has been ended, and ends the call if that throws.
  void guarded(const auto& action);
  void send_next();
  void release_if_over();

  Owner& owner_;
  const Limits& limits_;
  grpc::GenericServerContext context_;
  grpc::GenericServerAsyncReaderWriter stream_{&context_};
  std::unique_ptr<Handler> handler_;

  Calls<GenericCall, &GenericCall::on_client> client_came_{this};
  Calls<GenericCall, &GenericCall::on_read> was_read_{this};
  Calls<GenericCall, &GenericCall::on_written> was_written_{this};
  Calls<GenericCall, &GenericCall::on_done> is_done_{this};

  grpc::ByteBuffer received_;
  std::list<Outgoing> queue_;
  /// Includes the message that is being written.
  std::size_t unwritten_ = 0;
  std::size_t size_in_writing_ = 0;
  std::shared_ptr<Trace> trace_in_writing_;
  /// From finish(), until it is sent.
  std::optional<Status> status_;

  /// Empty unless gRPC has such an operation under way.
  std::optional<Clock::time_point> reading_since_;
  std::optional<Clock::time_point> writing_since_;
  bool has_client_ = false;
  bool has_written_ = false;
  bool half_closed_ = false;
  /// The handler has no more say.
  bool ended_ = false;
  /// No operation may start.
  bool closed_ = false;
  /// gRPC has said that the call is over.
  bool done_ = false;
};

}  // namespace ingot::server::rpc
