#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "server/http/event_buffer.h"
#include "server/http/message.h"
#include "server/http/socket.h"
#include "server/http/tls.h"
#include "server/http/wire.h"
#include "server/protocol/slow_readers.h"

namespace ingot::server {

/// What the connections of one listener share.
struct Site {
  const HttpHandler handler;
  const BodyFilter wants_body;
  const Limits limits;
  ByteBudget& budget;
  /// Empty for plain HTTP.
  const TlsFactory tls;
  const bool loopback;
  /// The open connections. The listener counts them up, and each counts itself down.
  std::atomic<std::size_t> sockets = 0;
  /// Those of them that are within Limits::max_connections.
  std::atomic<std::size_t> admitted = 0;
  /// Whether each response is its connection's last, and says so.
  std::atomic<bool> retiring = false;
};

/// One client's socket. It handles a request at a time, and goes on reading meanwhile, which is how
/// it learns that the client has gone. Pending operations keep it alive until it closes. A handler
/// may hold it for longer, even beyond its Site. Apart from HttpClient's methods, use it only on
/// its context's one thread.
class Connection final : public HttpClient, public std::enable_shared_from_this<Connection> {
 public:
  /// Holds each connection from start() until it closes.
  using Set = std::unordered_set<Connection*>;

  /// `context` is the socket's.
  Connection(std::shared_ptr<asio::io_context> context, Socket socket, Site& site, Set& open);

  void start();
  /// Closes once the request that has begun, if any, is answered, and at `deadline` in any case.
  void drain(Clock::time_point deadline);

  void respond(HttpResponse response) override;
  void send_event(std::string data) override;
  void end_events() override;
  [[nodiscard]] const CancellationToken& cancellation() const override { return cancellation_; }

 private:
  enum class State : std::uint8_t {
    kHandshaking,
    kReading,
    kHandling,
    kWriting,
    kLingering,
    kClosed,
  };
  using Step = void (Connection::*)();

  /// From any thread: calls `task` with this connection on its own, unless it has closed by then.
  template <typename Task>
  void post(Task task);

  void on_handshake(const boost::system::error_code& error);
  bool admit();
  void read();
  void on_read(const boost::system::error_code& error, std::size_t size);
  void note_arrival(std::size_t size);
  void parse();
  void handle_request();
  void refuse(HttpResponse response);

  void write_response(HttpResponse response);
  void pass_on(EventBuffer::Duty duty);
  void write_events();
  void add_output(const void* bytes, std::size_t size);
  /// Sends `output_`, then calls `next`.
  void write(Step next);
  void write_some(Step next);
  void on_written(std::size_t size, Step next);
  void on_response_sent();
  void resume();

  void close_by(Clock::time_point deadline);
  [[nodiscard]] Clock::time_point expiry() const;
  void watch_clock();
  void on_expiry();
  void hang_up();
  void linger();
  void close();

  // First, so that it outlasts the socket and the timer.
  const std::shared_ptr<asio::io_context> context_;
  Socket socket_;
  std::unique_ptr<TlsStream> tls_;
  Timer timer_;
  Site& site_;
  Set& open_;
  const CancellationToken cancellation_;

  State state_ = State::kReading;
  /// Whether bytes pass through `tls_`.
  bool encrypted_ = false;
  bool admitted_ = false;
  bool read_pending_ = false;
  /// Whether another request may follow, as far as the server is concerned.
  bool reusable_ = true;
  bool refused_ = false;
  bool streaming_ = false;
  Clock::time_point last_progress_ = Clock::now();
  std::size_t arrived_since_progress_ = 0;
  Clock::time_point deadline_ = Clock::time_point::max();

  /// Held until the handler has answered, even if the client has gone, since the request takes up
  /// its memory until then. Empty after close().
  ByteBudget::Share share_;
  RequestParser parser_;
  const std::size_t input_size_;
  const std::unique_ptr<char[]> input_;
  /// The part of `input_` that the parser has yet to use.
  std::string_view unparsed_;
  Clock::time_point first_byte_;

  /// Its coding does not change while the handler has the request, so respond() may read that.
  ResponseForm form_;
  EventBuffer events_;
  /// From the first event, so other connections cost nothing.
  std::optional<ReaderWatch> watch_;
  std::once_flag watched_;
  HttpResponse response_;
  std::string head_;
  std::vector<asio::const_buffer> output_;
  std::span<asio::const_buffer> unsent_;
};

}  // namespace ingot::server
