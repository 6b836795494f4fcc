// What needs control of timing or of the model. The protocol itself is tested from Python.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <semaphore>
#include <thread>

#include "fakes.h"
#include "server/http/http_server.h"
#include "server/http/wire.h"

namespace ingot::server {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

/// What a parser makes of a stream that arrives in a first piece and then pieces of `step` bytes.
std::vector<std::string> parse(std::string_view stream, std::size_t first, std::size_t step) {
  RequestParser parser(100);
  std::vector<std::string> events;
  std::string_view unparsed = stream.substr(0, first);
  while (true) {
    switch (parser.parse(unparsed)) {
      case RequestParser::Event::kNeedMore:
        if (unparsed.end() == stream.end()) return events;
        unparsed = stream.substr(unparsed.begin() - stream.begin(), unparsed.size() + step);
        break;
      case RequestParser::Event::kContinue:
        events.emplace_back("continue");
        break;
      case RequestParser::Event::kRequest: {
        const HttpRequest request = parser.take_request();
        events.push_back(fmt::format("{} {} {}", request.method, request.target, request.body));
        break;
      }
      case RequestParser::Event::kRefusal:
        events.push_back(std::to_string(parser.take_refusal().status));
        return events;
    }
  }
}

TEST(RequestParser, ReadsAStreamCutAnywhere) {
  const std::string_view stream =
      "GET /a HTTP/1.1\r\n\r\n"
      "POST /b HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\nexpect: 100-Continue\r\n\r\nxyz\r\n"
      "POST /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;e=1\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
      "POST /d HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nd\r\n0\r\nNote: n\r\n\r\n"
      "GET /e HTTP/1.0\r\nHost: h\r\n\r\n";
  const auto expected =
      ElementsAre("GET /a ", "continue", "POST /b xyz", "POST /c abc", "POST /d d", "GET /e ");
  for (std::size_t cut = 1; cut <= stream.size(); ++cut) {
    EXPECT_THAT(parse(stream, cut, stream.size()), expected) << "cut at " << cut;
    EXPECT_THAT(parse(stream, cut, cut), expected) << "pieces of " << cut;
  }
}

TEST(RequestParser, RefusesWhatItCannotRead) {
  const std::string start = "POST / HTTP/1.1\r\n";
  const std::string chunked = start + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = start;
  while (many_headers.size() < 3 * kMaxHeaderSize) many_headers += "A: b\r\n";
  const std::pair<std::string, std::string> cases[] = {
      {"\x16\x03\x01 hello\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "400"},
      {start + "Inference-Header-Content-Length: -1\r\n\r\n", "400"},
      {start + "Content-Length: 101\r\nExpect: 100-continue\r\n\r\n", "413"},
      {chunked + "40\r\n" + std::string(64, 'a') + "\r\n40\r\n", "413"},
      {many_headers, "431"},
      {chunked + "1;" + std::string(2 * kMaxHeaderSize, 'a'), "431"},
      {start + "Content-Encoding: gzip\r\n\r\n", "501"},
      {start + "Transfer-Encoding: gzip, chunked\r\n\r\n", "501"},
  };
  for (const auto& [stream, status] : cases) {
    for (const std::size_t step : {std::size_t{7}, stream.size()}) {
      EXPECT_THAT(parse(stream, step, step), ElementsAre(status)) << stream.substr(0, 80);
    }
  }
}

/// A blocking connection to a server on loopback.
class Client {
 public:
  explicit Client(const HttpServer& server) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    const std::string url = server.url();
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(std::stoi(url.substr(url.rfind(':') + 1))),
                              .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(::connect(socket_, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    const timeval patience{.tv_sec = 30};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }
  Client(const Client&) = delete;
  ~Client() { ::close(socket_); }

  void send(std::string_view text) const {
    EXPECT_EQ(::send(socket_, text.data(), text.size(), MSG_NOSIGNAL), text.size());
  }

  void send_inference() const {
    const std::string_view body =
        R"({"inputs":[{"name":"x","datatype":"INT32","shape":[1],"data":[42]}]})";
    send(fmt::format("POST /v2/models/m/infer HTTP/1.1\r\nContent-Length: {}\r\n\r\n{}",
                     body.size(), body));
  }

  /// Once this returns, the server's one thread has seen all that any client did before.
  void make_round_trip() const {
    for (int i = 0; i < 2; ++i) {
      send("GET /v2/health/live HTTP/1.1\r\n\r\n");
      EXPECT_THAT(receive(), StartsWith("HTTP/1.1 200"));
    }
  }

  /// Empty if the server has closed the connection.
  [[nodiscard]] std::string receive() const {
    std::string text(4096, '\0');
    const ssize_t size = ::recv(socket_, text.data(), text.size(), 0);
    return size < 0 ? "an error" : text.substr(0, size);
  }

 private:
  int socket_;
};

/// Holds the model's one task until the test runs it.
class HeldExecutor final : public Executor {
 public:
  void post(std::function<void()> task) override {
    task_ = std::move(task);
    posted_.release();
  }
  [[nodiscard]] int thread_share() const override { return 1; }

  std::function<void()> take() {
    posted_.acquire();
    return std::exchange(task_, nullptr);
  }

 private:
  std::binary_semaphore posted_{0};
  std::function<void()> task_;
};

class Http : public testing::Test {
 protected:
  HttpServer& start(HttpOptions options = {}) {
    const TensorSpec x = spec("x", DType::kInt32, {-1});
    repository.add(with_function({.name = "m", .inputs = {x}, .outputs = {x}}, executor,
                                 [this](std::span<const Tensor> inputs, const RunOptions&) {
                                   ++runs;
                                   return std::vector{inputs[0]};
                                 }));
    options.port = 0;
    server.emplace(repository, options, 1).start();
    return *server;
  }

  int runs = 0;
  HeldExecutor executor;
  Repository repository;
  std::optional<HttpServer> server;
};

TEST_F(Http, TheRequestOfAClientThatHasGoneNeverRuns) {
  const Client witness(start());
  std::function<void()> turn;
  {
    const Client client(*server);
    client.send_inference();
    turn = executor.take();
  }
  witness.make_round_trip();
  turn();
  EXPECT_EQ(runs, 0);
}

TEST_F(Http, AnIdleClientIsClosedButNotOneThatWaitsForAModel) {
  const Client waiting(start({.idle_timeout = std::chrono::milliseconds(500)}));
  waiting.send_inference();
  const std::function<void()> turn = executor.take();

  const Client stalled(*server);
  stalled.send("GET /v2");
  EXPECT_EQ(stalled.receive(), "");
  turn();
  EXPECT_THAT(waiting.receive(), HasSubstr("[42]"));
}

TEST_F(Http, StoppingFinishesWhatHasBegun) {
  const Client waiting(start());
  const Client sending(*server);
  const Client idle(*server);
  waiting.send_inference();
  const std::function<void()> turn = executor.take();
  sending.send("GET /v2 HTTP/1.1\r\n");
  idle.make_round_trip();

  const std::jthread stopper([&] { server->stop(); });
  EXPECT_EQ(idle.receive(), "");
  turn();
  EXPECT_THAT(waiting.receive(), AllOf(HasSubstr("Connection: close"), HasSubstr("[42]")));
  sending.send("\r\n");
  EXPECT_THAT(sending.receive(), StartsWith("HTTP/1.1 200"));
}

TEST_F(Http, StoppingGivesUpAfterTheExitTimeout) {
  const Client waiting(start({.exit_timeout = std::chrono::milliseconds(0)}));
  waiting.send_inference();
  const std::function<void()> turn = executor.take();

  const std::jthread stopper([&] { server->stop(); });
  EXPECT_EQ(waiting.receive(), "");
  turn();
  EXPECT_EQ(runs, 0);
}

}  // namespace
}  // namespace ingot::server
