#pragma once

#include <boost/asio/basic_waitable_timer.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <memory>
#include <span>
#include <string>
#include <unordered_set>
#include <vector>

#include "server/http/http_server.h"
#include "server/http/routes.h"
#include "server/http/wire.h"

namespace ingot::server {

namespace asio = boost::asio;

// Asio's default executor is type-erased, which every operation would pay for.
using IoExecutor = asio::io_context::executor_type;
using Socket = asio::basic_stream_socket<asio::ip::tcp, IoExecutor>;
using Timer = asio::basic_waitable_timer<Clock, asio::wait_traits<Clock>, IoExecutor>;

/// One client's socket. It handles a request at a time, and goes on reading meanwhile, which is how
/// it learns that the client has gone. Pending operations keep it alive, and it keeps its
/// io_context running. Apart from HttpClient's methods, use it only on that context's one thread.
class Connection final : public HttpClient, public std::enable_shared_from_this<Connection> {
 public:
  /// Holds each connection from start() until it closes.
  using Set = std::unordered_set<Connection*>;

  Connection(Socket socket, const Repository& repository, const HttpOptions& options, Set& open);

  void start();
  /// Closes once the request that has begun, if any, is answered, and at `deadline` in any case.
  void drain(Clock::time_point deadline);

  void respond(HttpResponse response) override;
  [[nodiscard]] const CancellationToken& cancellation() const override { return cancellation_; }

 private:
  enum class State : std::uint8_t { kReading, kHandling, kWriting, kLingering, kClosed };

  void read();
  void on_read(const boost::system::error_code& error, std::size_t size);
  void parse();
  void refuse(HttpResponse response);
  void write_response(HttpResponse response);
  /// Sends `output_`, then calls `next`.
  void write(void (Connection::*next)());
  void on_response_sent();
  void resume();
  void close_by(Clock::time_point deadline);
  [[nodiscard]] Clock::time_point expiry() const;
  void watch_clock();
  void close();

  // First, so that the context outlasts the socket and the timer.
  asio::executor_work_guard<IoExecutor> work_;
  Socket socket_;
  Timer timer_;
  const Repository& repository_;
  const HttpOptions& options_;
  Set& open_;
  const CancellationToken cancellation_;

  State state_ = State::kReading;
  bool read_pending_ = false;
  bool keep_alive_ = true;
  bool refused_ = false;
  bool head_only_ = false;
  Clock::time_point last_progress_ = Clock::now();
  Clock::time_point deadline_ = Clock::time_point::max();

  RequestParser parser_;
  const std::unique_ptr<char[]> input_;
  /// The part of `input_` that the parser has yet to use.
  std::string_view unparsed_;

  HttpResponse response_;
  std::string head_;
  std::vector<asio::const_buffer> output_;
};

}  // namespace ingot::server
