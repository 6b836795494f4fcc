// The seam between gRPC's transport and the methods, which so need none of its headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/request.h"

namespace google::protobuf {
class MessageLite;
}

namespace ingot::server::rpc {

/// With gRPC's numbers.
enum class StatusCode : std::uint8_t {
  kOk = 0,
  kCancelled = 1,
  kInvalidArgument = 3,
  kDeadlineExceeded = 4,
  kNotFound = 5,
  kPermissionDenied = 7,
  kResourceExhausted = 8,
  kUnimplemented = 12,
  kInternal = 13,
  kUnavailable = 14,
  kUnauthenticated = 16,
};

/// How a call ends. It is also thrown, for the codes that an Error lacks.
struct Status {
  StatusCode code = StatusCode::kOk;
  std::string message;
};

/// Its message is UTF-8, and short enough for a client's limit on metadata.
Status status_of(const Error& error);
/// The exception being handled. Call it only inside a catch block.
Status current_status();
/// For a request that comes too late.
Error stopping_error();

/// A message that has arrived, inflated and within the limit on size.
class Incoming {
 public:
  [[nodiscard]] virtual std::size_t size() const = 0;
  /// Throws if it is malformed.
  virtual void parse_into(google::protobuf::MessageLite& message) const = 0;

  template <typename Message>
  [[nodiscard]] Message as() const {
    Message message;
    parse_into(message);
    return message;
  }

  /// When the server began to wait for it, and when it had it.
  Clock::time_point awaited;
  Clock::time_point arrived;

 protected:
  ~Incoming() = default;
};

/// A serialised message, whose large tensors are sent from where they lie. Clients drop one with a
/// string that is not UTF-8.
struct Outgoing {
  struct Insert {
    /// The place in `bytes` before which the tensor's memory belongs.
    std::size_t offset = 0;
    Tensor tensor;
  };

  [[nodiscard]] std::size_t size() const;

  std::string bytes;
  std::vector<Insert> inserts;
  /// If not null, it is told when the sending starts and ends.
  std::shared_ptr<Trace> trace;
};

Outgoing serialise(const google::protobuf::MessageLite& message);

class Call;

/// Takes tasks to the thread of some calls. Thread-safe.
class Mailbox {
 public:
  virtual ~Mailbox() = default;

  virtual void post(const std::weak_ptr<Call>& call, std::function<void()> task) = 0;
};

/// The way back to a call from another thread. It may outlive the call and the server.
class Courier {
 public:
  Courier(std::shared_ptr<Mailbox> mailbox, std::weak_ptr<Call> call)
      : mailbox_(std::move(mailbox)), call_(std::move(call)) {}

  /// Runs `task` later on the call's thread, in the order of posting, unless the call has been
  /// ended by then. The task may therefore use the call's handler.
  void post(std::function<void()> task) const { mailbox_->post(call_, std::move(task)); }

 private:
  std::shared_ptr<Mailbox> mailbox_;
  std::weak_ptr<Call> call_;
};

/// One call from a client. Use it only on its own thread. No method calls the handler back, and
/// those that act do nothing once the call has been ended.
class Call {
 public:
  using Header = std::pair<std::string_view, std::string_view>;

  /// Such as "/grpc.health.v1.Health/Check".
  [[nodiscard]] virtual std::string_view method() const = 0;
  /// `name` is in lower case, and "host" is the call's authority.
  [[nodiscard]] virtual std::optional<std::string_view> header(std::string_view name) const = 0;
  [[nodiscard]] virtual std::vector<Header> headers() const = 0;
  [[nodiscard]] virtual Clock::time_point deadline() const = 0;
  [[nodiscard]] virtual Courier courier() = 0;

  /// Asks for the next message, unless that is under way or the client has sent its last.
  virtual void read() = 0;
  /// Queues a message.
  virtual void write(Outgoing message) = 0;
  /// The size of those that are queued.
  [[nodiscard]] virtual std::size_t unwritten() const = 0;

  /// Ends the call after the messages that are queued, and `last`.
  virtual void finish(Status status, std::optional<Outgoing> last) = 0;
  /// Ends the call at once, without them. The status's message must be ASCII.
  virtual void abort(const Status& status) = 0;

 protected:
  ~Call() = default;
};

/// The server's side of one call, on that call's thread. Whatever it throws ends the call. It is
/// destroyed when the call has been ended, by either side.
class Handler {
 public:
  virtual ~Handler() = default;

  /// The first message is read unasked, and the others after Call::read().
  virtual void on_message(const Incoming& message) = 0;
  /// Instead of a message: the client has sent its last.
  virtual void on_half_close();
  /// A message has left the queue.
  virtual void on_written() {}
  /// Several times a second.
  virtual void on_tick() {}
  /// The server is stopping, and waits for the call to end.
  virtual void on_drain() {}

  /// Whether the client may take as long as it likes to send a message.
  [[nodiscard]] virtual bool reads_a_stream() const { return false; }
};

/// Makes the handler of a new call, or throws to refuse it. Thread-safe.
using Dispatcher = std::function<std::unique_ptr<Handler>(Call&)>;

}  // namespace ingot::server::rpc
