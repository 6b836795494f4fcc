#include "server/http/http_server.h"

#include <sys/socket.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <deque>
#include <exception>
#include <thread>
#include <utility>

#include "core/log.h"
#include "server/http/connection.h"
#include "server/protocol/port.h"

namespace ingot::server {
namespace {

using asio::ip::tcp;
using boost::system::error_code;

/// The most connections that are being refused at once. The rest wait in the kernel.
constexpr std::size_t kMaxSurplus = 256;
constexpr auto kAcceptPause = std::chrono::milliseconds(100);

/// A thread and the connections that it serves, which so need no locks.
struct Loop {
  const std::shared_ptr<asio::io_context> context = std::make_shared<asio::io_context>(1);
  asio::executor_work_guard<IoExecutor> work{context->get_executor()};
  Connection::Set connections;
  std::thread thread;
};

class HttpServer final : public FrontEnd {
 public:
  HttpServer(const ListenOptions& options, HttpHandler handler, ByteBudget& budget, int threads,
             std::string_view port_flag, BodyFilter wants_body)
      : port_(options.host, options.port, port_flag),
        site_{.handler = std::move(handler),
              .wants_body = std::move(wants_body),
              .limits = options.limits,
              .budget = budget,
              .tls = options.tls ? load_tls(*options.tls) : nullptr,
              .loopback = port_.is_loopback()},
        loops_(threads),
        acceptor_(*loops_[0].context),
        pause_(*loops_[0].context) {}

  ~HttpServer() override {
    drain(Clock::now());
    wait();
  }

  void start() override {
    port_.listen();
    acceptor_.assign(address().starts_with('[') ? tcp::v6() : tcp::v4(), port_.descriptor());
    accept();
    for (Loop& loop : loops_) loop.thread = std::thread([&loop] { loop.context->run(); });
  }

  void drain(Clock::time_point deadline) override {
    if (!loops_[0].thread.joinable()) {
      stop_accepting();
      return;
    }
    // From the accepting thread, so that every loop has its last connection before it drains.
    asio::post(*loops_[0].context, [this, deadline] {
      stop_accepting();
      for (Loop& loop : loops_) {
        asio::post(*loop.context, [this, &loop, deadline] {
          for (Connection* connection : loop.connections) connection->drain(deadline);
          if (&loop != &loops_[0]) loop.work.reset();
        });
      }
    });
  }

  void wait() override {
    if (!loops_[0].thread.joinable()) return;
    // Until now the first loop had to stay, to pass on the deadline of another drain().
    asio::post(*loops_[0].context, [this] { loops_[0].work.reset(); });
    for (Loop& loop : loops_) {
      if (loop.thread.joinable()) loop.thread.join();
    }
  }

  [[nodiscard]] std::string address() const override { return port_.address(); }
  [[nodiscard]] std::uint16_t port() const override { return port_.number(); }
  [[nodiscard]] bool is_loopback() const override { return site_.loopback; }

 private:
  void accept() {
    const std::size_t sockets = site_.sockets;
    if (sockets - std::min(sockets, site_.limits.max_connections) >= kMaxSurplus) {
      accept_later();
      return;
    }
    Loop& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(*loop.context, [this, &loop](const error_code& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        warn_of(error);
        accept_later();
        return;
      }
      ++site_.sockets;
      asio::post(*loop.context, [this, &loop, socket = std::move(socket)]() mutable {
        serve(loop, std::move(socket));
      });
      accept();
    });
  }

  void serve(Loop& loop, Socket socket) {
    std::shared_ptr<Connection> connection;
    try {
      connection =
          std::make_shared<Connection>(loop.context, std::move(socket), site_, loop.connections);
    } catch (const std::exception& error) {
      --site_.sockets;
      log::warning("cannot serve a connection: {}", error.what());
      return;
    }
    connection->start();
  }

  void warn_of(const error_code& error) {
    const Clock::time_point now = Clock::now();
    if (now < next_warning_) return;
    next_warning_ = now + std::chrono::minutes(1);
    log::warning("cannot accept a connection: {}{}", error.message(),
                 error == asio::error::no_descriptors
                     ? ". Raise 'ulimit -n', or lower --max-connections"
                     : "");
  }

  /// What is lacking, usually descriptors, comes back only when other connections close.
  void accept_later() {
    pause_.expires_after(kAcceptPause);
    pause_.async_wait([this](const error_code&) {
      if (acceptor_.is_open()) accept();
    });
  }

  void stop_accepting() {
    if (!acceptor_.is_open()) return;
    // The descriptor is the port's to close.
    shutdown(acceptor_.release(), SHUT_RDWR);
    pause_.cancel();
  }

  Port port_;
  Site site_;
  std::deque<Loop> loops_;
  tcp::acceptor acceptor_;
  Timer pause_;
  std::size_t accepted_ = 0;
  Clock::time_point next_warning_;
};

}  // namespace

std::unique_ptr<FrontEnd> make_http_server(const ListenOptions& options, HttpHandler handler,
                                           ByteBudget& budget, int threads,
                                           std::string_view port_flag, BodyFilter wants_body) {
  return std::make_unique<HttpServer>(options, std::move(handler), budget, threads, port_flag,
                                      std::move(wants_body));
}

}  // namespace ingot::server
