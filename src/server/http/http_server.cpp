#include "server/http/http_server.h"

#include <unistd.h>

#include <algorithm>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/post.hpp>
#include <deque>
#include <exception>
#include <optional>
#include <thread>
#include <utility>

#include "core/log.h"
#include "server/http/connection.h"
#include "server/protocol/acceptor.h"

namespace ingot::server {
namespace {

using asio::ip::tcp;

/// The most connections that are being refused at once. The rest wait in the kernel.
constexpr std::size_t kMaxSurplus = 256;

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
      : port_(options, port_flag),
        site_{.handler = std::move(handler),
              .wants_body = std::move(wants_body),
              .limits = options.limits,
              .budget = budget,
              .tls = options.tls ? load_tls(*options.tls) : nullptr,
              .loopback = port_.is_loopback()},
        loops_(threads) {}

  ~HttpServer() override {
    drain(Clock::now());
    wait();
  }

  void start() override {
    acceptor_.emplace(port_, [this](int socket) { adopt(socket); }, [this] { return is_full(); });
    for (Loop& loop : loops_) loop.thread = std::thread([&loop] { loop.context->run(); });
  }

  void retire() override {
    // In this order, or a client that was sent away could come straight back.
    acceptor_.reset();
    site_.retiring = true;
  }

  [[nodiscard]] bool has_clients() override { return site_.sockets > 0; }

  void drain(Clock::time_point deadline) override {
    // First, so that every loop has its last connection before it drains.
    acceptor_.reset();
    for (Loop& loop : loops_) {
      asio::post(*loop.context, [&loop, deadline] {
        for (Connection* connection : loop.connections) connection->drain(deadline);
      });
    }
  }

  void wait() override {
    for (Loop& loop : loops_) loop.work.reset();
    for (Loop& loop : loops_) {
      if (loop.thread.joinable()) loop.thread.join();
    }
  }

  [[nodiscard]] std::string address() const override { return port_.address(); }
  [[nodiscard]] std::uint16_t port() const override { return port_.number(); }
  [[nodiscard]] bool is_loopback() const override { return site_.loopback; }

 private:
  [[nodiscard]] bool is_full() const {
    const std::size_t sockets = site_.sockets;
    return sockets - std::min(sockets, site_.limits.max_connections) >= kMaxSurplus;
  }

  void adopt(int descriptor) {
    ++site_.sockets;
    Loop& loop = loops_[accepted_++ % loops_.size()];
    asio::post(*loop.context, [this, &loop, descriptor] { serve(loop, descriptor); });
  }

  void serve(Loop& loop, int descriptor) {
    Socket socket(loop.context->get_executor());
    bool assigned = false;
    std::shared_ptr<Connection> connection;
    try {
      socket.assign(protocol_, descriptor);
      assigned = true;
      connection =
          std::make_shared<Connection>(loop.context, std::move(socket), site_, loop.connections);
    } catch (const std::exception& error) {
      if (!assigned) close(descriptor);
      --site_.sockets;
      log::warning("cannot serve a connection: {}", error.what());
      return;
    }
    connection->start();
  }

  Port port_;
  const tcp protocol_ = port_.address().starts_with('[') ? tcp::v6() : tcp::v4();
  Site site_;
  std::deque<Loop> loops_;
  std::size_t accepted_ = 0;
  std::optional<Acceptor> acceptor_;
};

}  // namespace

std::unique_ptr<FrontEnd> make_http_server(const ListenOptions& options, HttpHandler handler,
                                           ByteBudget& budget, int threads,
                                           std::string_view port_flag, BodyFilter wants_body) {
  return std::make_unique<HttpServer>(options, std::move(handler), budget, threads, port_flag,
                                      std::move(wants_body));
}

}  // namespace ingot::server
