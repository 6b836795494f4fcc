// The ceiling for an HTTP server: Beast on one thread, answering every request with argv[1].
// It prints its port, and runs until it is killed.
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <iostream>
#include <memory>

namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;

using Error = boost::system::error_code;
using Socket = asio::basic_stream_socket<asio::ip::tcp, asio::io_context::executor_type>;
using Acceptor = asio::basic_socket_acceptor<asio::ip::tcp, asio::io_context::executor_type>;
using Response = http::response<http::string_body>;

class Session : public std::enable_shared_from_this<Session> {
 public:
  Session(Socket socket, const Response& response)
      : socket_(std::move(socket)), response_(response) {
    socket_.set_option(asio::ip::tcp::no_delay(true));
  }

  void read() {
    request_ = {};
    http::async_read(socket_, buffer_, request_, [self = shared_from_this()](Error error, auto) {
      if (!error) self->write();
    });
  }

 private:
  void write() {
    http::async_write(socket_, response_, [self = shared_from_this()](Error error, auto) {
      if (!error) self->read();
    });
  }

  Socket socket_;
  const Response& response_;
  boost::beast::flat_buffer buffer_;
  http::request<http::string_body> request_;
};

void accept(Acceptor& acceptor, const Response& response) {
  acceptor.async_accept([&](Error error, Socket socket) {
    if (!error) std::make_shared<Session>(std::move(socket), response)->read();
    accept(acceptor, response);
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "usage: bare-server BODY\n";
    return 2;
  }
  Response response(http::status::ok, 11, argv[1]);
  response.set(http::field::content_type, "application/json");
  response.prepare_payload();

  asio::io_context context(1);
  Acceptor acceptor(context.get_executor(), {asio::ip::address_v4::loopback(), 0});
  std::cout << acceptor.local_endpoint().port() << '\n' << std::flush;
  accept(acceptor, response);
  context.run();
}
