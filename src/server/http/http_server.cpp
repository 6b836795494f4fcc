#include "server/http/http_server.h"

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <deque>
#include <exception>
#include <thread>
#include <tuple>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "server/http/connection.h"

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

tcp::endpoint resolve(asio::io_context& context, const ListenOptions& options) {
  error_code error;
  const auto results = tcp::resolver(context).resolve(options.host, std::to_string(options.port),
                                                      tcp::resolver::numeric_service, error);
  if (error) {
    fail(Code::kInvalidArgument, "cannot find the host '{}': {}", options.host, error.message());
  }
  return results.begin()->endpoint();
}

class HttpServer final : public FrontEnd {
 public:
  HttpServer(const ListenOptions& options, HttpHandler handler, ByteBudget& budget, int threads,
             std::string_view port_flag)
      : site_{.handler = std::move(handler),
              .limits = options.limits,
              .budget = budget,
              .tls = options.tls ? load_tls(*options.tls) : nullptr},
        port_flag_(port_flag),
        loops_(threads),
        acceptor_(*loops_[0].context),
        pause_(*loops_[0].context),
        endpoint_(resolve(*loops_[0].context, options)) {
    try {
      bind();
    } catch (const boost::system::system_error& error) {
      fail_to_listen(error.code());
    }
    site_.loopback = endpoint_.address().is_loopback();
  }

  ~HttpServer() override {
    drain(Clock::now());
    wait();
  }

  void start() override {
    try {
      // Connections inherit this, and so let a restart take the port before they have expired.
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.listen();
    } catch (const boost::system::system_error& error) {
      fail_to_listen(error.code());
    }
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

  [[nodiscard]] std::string address() const override {
    const std::string host = endpoint_.address().to_string();
    return endpoint_.address().is_v6() ? fmt::format("[{}]:{}", host, port())
                                       : fmt::format("{}:{}", host, port());
  }
  [[nodiscard]] std::uint16_t port() const override { return endpoint_.port(); }
  [[nodiscard]] bool is_loopback() const override { return site_.loopback; }

 private:
  /// Sockets that all reuse an address can share it until one listens. So this reuses it only where
  /// the connections of an earlier run are in the way.
  void bind() {
    acceptor_.open(endpoint_.protocol());
    error_code error;
    if (acceptor_.bind(endpoint_, error)) {
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.bind(endpoint_);
    }
    endpoint_ = acceptor_.local_endpoint();
  }

  [[noreturn]] void fail_to_listen(const error_code& error) const {
    fail(Code::kUnavailable, "cannot listen on {}: {}. {}", address(), error.message(),
         error == boost::system::errc::address_not_available
             ? "Give --host an address of this machine"
             : fmt::format("Choose another {}, or 0 for a free one", port_flag_));
  }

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
    error_code ignored;
    std::ignore = acceptor_.close(ignored);
    pause_.cancel();
  }

  Site site_;
  const std::string port_flag_;
  std::deque<Loop> loops_;
  tcp::acceptor acceptor_;
  Timer pause_;
  tcp::endpoint endpoint_;
  std::size_t accepted_ = 0;
  Clock::time_point next_warning_;
};

}  // namespace

std::unique_ptr<FrontEnd> make_http_server(const ListenOptions& options, HttpHandler handler,
                                           ByteBudget& budget, int threads,
                                           std::string_view port_flag) {
  return std::make_unique<HttpServer>(options, std::move(handler), budget, threads, port_flag);
}

}  // namespace ingot::server
