#include "server/http/http_server.h"

#include <boost/asio/post.hpp>
#include <deque>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "core/log.h"
#include "server/http/connection.h"

namespace ingot::server {
namespace {

using asio::ip::tcp;
using boost::system::error_code;

/// A thread and the connections that it serves, which so need no locks.
struct Loop {
  asio::io_context context{1};
  asio::executor_work_guard<IoExecutor> work{context.get_executor()};
  Connection::Set connections;
  std::thread thread;
};

tcp::endpoint resolve(asio::io_context& context, const HttpOptions& options) {
  error_code error;
  const auto results = tcp::resolver(context).resolve(options.host, std::to_string(options.port),
                                                      tcp::resolver::numeric_service, error);
  if (error) {
    fail(Code::kInvalidArgument, "cannot find the host '{}': {}", options.host, error.message());
  }
  return results.begin()->endpoint();
}

std::string to_string(const tcp::endpoint& endpoint) {
  const std::string address = endpoint.address().to_string();
  return endpoint.address().is_v6() ? fmt::format("[{}]:{}", address, endpoint.port())
                                    : fmt::format("{}:{}", address, endpoint.port());
}

}  // namespace

class HttpServer::Listener {
 public:
  Listener(const Repository& repository, HttpOptions options, int threads)
      : repository_(repository),
        options_(std::move(options)),
        loops_(threads),
        acceptor_(loops_[0].context),
        retry_(loops_[0].context),
        endpoint_(resolve(loops_[0].context, options_)) {
    try {
      acceptor_.open(endpoint_.protocol());
      // Lets a restart take the port while old connections wait to expire. It is not shared.
      acceptor_.set_option(tcp::acceptor::reuse_address(true));
      acceptor_.bind(endpoint_);
      endpoint_ = acceptor_.local_endpoint();
    } catch (const boost::system::system_error& error) {
      fail_to_listen(error.code());
    }
  }

  void start() {
    try {
      acceptor_.listen();
    } catch (const boost::system::system_error& error) {
      fail_to_listen(error.code());
    }
    accept();
    for (Loop& loop : loops_) loop.thread = std::thread([&loop] { loop.context.run(); });
  }

  void stop() {
    if (!loops_[0].thread.joinable()) return;
    // From the accepting thread, so that every loop has its last connection before it drains.
    asio::post(loops_[0].context, [this, deadline = Clock::now() + options_.exit_timeout] {
      acceptor_.close();
      retry_.cancel();
      for (Loop& loop : loops_) {
        asio::post(loop.context, [&loop, deadline] {
          for (Connection* connection : loop.connections) connection->drain(deadline);
          loop.work.reset();
        });
      }
    });
    for (Loop& loop : loops_) {
      if (loop.thread.joinable()) loop.thread.join();
    }
  }

  [[nodiscard]] const tcp::endpoint& endpoint() const { return endpoint_; }

 private:
  [[noreturn]] void fail_to_listen(const error_code& error) const {
    fail(Code::kUnavailable, "cannot listen on {}: {}. {}", to_string(endpoint_), error.message(),
         error == boost::system::errc::address_not_available
             ? "Give --host an address of this machine"
             : "Choose another --http-port, or 0 for a free one");
  }

  void accept() {
    Loop& loop = loops_[accepted_++ % loops_.size()];
    acceptor_.async_accept(loop.context, [this, &loop](const error_code& error, Socket socket) {
      if (!acceptor_.is_open()) return;
      if (error) {
        accept_later(error);
        return;
      }
      asio::post(loop.context, [this, &loop, socket = std::move(socket)]() mutable {
        std::make_shared<Connection>(std::move(socket), repository_, options_, loop.connections)
            ->start();
      });
      accept();
    });
  }

  /// The usual cause is a want of file descriptors, which trying again at once would spin on.
  void accept_later(const error_code& error) {
    log::warning("cannot accept a connection: {}", error.message());
    retry_.expires_after(std::chrono::milliseconds(250));
    retry_.async_wait([this](const error_code&) {
      if (acceptor_.is_open()) accept();
    });
  }

  const Repository& repository_;
  const HttpOptions options_;
  std::deque<Loop> loops_;
  tcp::acceptor acceptor_;
  Timer retry_;
  tcp::endpoint endpoint_;
  std::size_t accepted_ = 0;
};

HttpServer::HttpServer(const Repository& repository, const HttpOptions& options, int threads)
    : listener_(std::make_unique<Listener>(repository, options, threads)) {}

HttpServer::~HttpServer() { stop(); }

void HttpServer::start() { listener_->start(); }
void HttpServer::stop() { listener_->stop(); }
std::string HttpServer::url() const { return "http://" + to_string(listener_->endpoint()); }
bool HttpServer::is_loopback() const { return listener_->endpoint().address().is_loopback(); }

}  // namespace ingot::server
