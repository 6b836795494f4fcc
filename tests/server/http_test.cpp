// The transport, with the test as its handler. Real clients meet it in the tests in Python.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <mutex>
#include <optional>

#include "engine/file.h"
#include "server/http/http_server.h"
#include "server/http/request_body.h"
#include "server/http/wire.h"

namespace ingot::server {
namespace {

using namespace std::chrono_literals;
using testing::AllOf;
using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::Not;
using testing::Pair;
using testing::StartsWith;
using testing::ThrowsMessage;

constexpr Limits kSmallLimits{.max_body_size = 100, .max_header_size = 1000};

std::string post(std::string_view body, std::string_view headers = "") {
  return fmt::format("POST / HTTP/1.1\r\n{}Content-Length: {}\r\n\r\n{}", headers, body.size(),
                     body);
}

std::string packed(std::string_view text, Coding coding = Coding::kGzip) {
  return compress({&text, 1}, coding);
}

std::string post_gzip(std::string_view body) { return post(body, "Content-Encoding: gzip\r\n"); }

struct Parser {
  ByteBudget budget{1000};
  ByteBudget::Share share{budget};
  RequestParser parser{kSmallLimits, share};

  RequestParser& read(std::string_view request) {
    EXPECT_EQ(parser.parse(request), RequestParser::Event::kRequest);
    return parser;
  }
};

/// What a parser makes of a stream that arrives in a first piece and then pieces of `step` bytes.
std::vector<std::string> parse(std::string_view stream, std::size_t first, std::size_t step) {
  Parser owner;
  RequestParser& parser = owner.parser;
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
  const std::string largest(kSmallLimits.max_body_size, 'a');
  const std::string stream =
      "GET /a HTTP/1.1\r\n\r\n"
      "POST /b HTTP/1.1\r\nHost: h\r\nContent-Length: 3\r\nexpect: 100-Continue\r\n\r\nxyz\r\n"
      "POST /c HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2;e=1\r\nab\r\n1\r\nc\r\n0\r\n\r\n"
      "POST /d HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nd\r\n0\r\nNote: n\r\n\r\n" +
      post_gzip(packed("one ") + packed("two")) + post_gzip("") +
      post(packed(largest, Coding::kDeflate), "content-encoding: DEFLATE\r\n") +
      "GET /e HTTP/1.0\r\nHost: h\r\n\r\n";
  const auto expected =
      ElementsAre("GET /a ", "continue", "POST /b xyz", "POST /c abc", "POST /d d",
                  "POST / one two", "POST / ", "POST / " + largest, "GET /e ");
  for (std::size_t cut = 1; cut <= stream.size(); ++cut) {
    EXPECT_THAT(parse(stream, cut, stream.size()), expected) << "cut at " << cut;
    EXPECT_THAT(parse(stream, cut, cut), expected) << "pieces of " << cut;
  }
}

TEST(RequestParser, RefusesWhatItCannotRead) {
  const std::string start = "POST / HTTP/1.1\r\n";
  const std::string chunked = start + "Transfer-Encoding: chunked\r\n\r\n";
  std::string many_headers = start;
  while (many_headers.size() < 3 * kSmallLimits.max_header_size) many_headers += "A: b\r\n";
  const std::pair<std::string, std::string> cases[] = {
      {"\x16\x03\x01 hello\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nContent-Length: 2\r\n\r\n", "400"},
      {start + "Content-Length: 1\r\nTransfer-Encoding: chunked\r\n\r\n", "400"},
      {start + "Inference-Header-Content-Length: -1\r\n\r\n", "400"},
      {start + "Content-Length: 101\r\nExpect: 100-continue\r\n\r\n", "413"},
      {chunked + "40\r\n" + std::string(64, 'a') + "\r\n40\r\n", "413"},
      {post_gzip(packed(std::string(101, 'a'))), "413"},
      {many_headers, "431"},
      {chunked + "1;" + std::string(2 * kSmallLimits.max_header_size, 'a'), "431"},
      {start + "Content-Encoding: br\r\n\r\n", "501"},
      {start + "Content-Encoding: gzip, gzip\r\n\r\n", "501"},
      {start + "Content-Encoding: gzip\r\nContent-Encoding: gzip\r\n\r\n", "501"},
      {start + "Transfer-Encoding: gzip, chunked\r\n\r\n", "501"},
  };
  for (const auto& [stream, status] : cases) {
    for (const std::size_t step : {std::size_t{7}, stream.size()}) {
      EXPECT_THAT(parse(stream, step, step), ElementsAre(status)) << stream.substr(0, 80);
    }
  }
}

TEST(RequestParser, ABrokenCompressedBodyIsAnError) {
  const std::string whole = packed("text");
  std::string wrong_checksum = whole;
  wrong_checksum[whole.size() - 5] ^= 1;
  for (const std::string& body : {std::string("text"), wrong_checksum, whole + "more"}) {
    EXPECT_THAT([&] { Parser().read(post_gzip(body)); },
                ThrowsMessage<Error>(HasSubstr("Content-Encoding")));
  }
  EXPECT_THAT([&] { Parser().read(post_gzip(whole.substr(0, whole.size() - 1))); },
              ThrowsMessage<Error>(HasSubstr("cut short")));
}

TEST(RequestParser, DropsABodyThatIsNotWantedWithoutChargingForIt) {
  ByteBudget none(0);
  ByteBudget::Share share(none);
  RequestParser parser(kSmallLimits, share, [](const HttpRequest&) { return false; });
  const std::string stream =
      post("abc") + post_gzip(packed("abc")) +
      "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1\r\nd\r\n0\r\n\r\n";
  std::string_view rest = stream;
  for (int i = 0; i < 3; ++i) {
    ASSERT_EQ(parser.parse(rest), RequestParser::Event::kRequest);
    EXPECT_EQ(parser.take_request().body, "");
  }
  EXPECT_EQ(rest, "");
}

TEST(RequestParser, KeepsTheHeadersThatItDoesNotActOn) {
  const HttpRequest request =
      Parser()
          .read(post("{}", "HOST: Here\r\nInference-Header-Content-Length: 2\r\nX-Tag:  a b \r\n"))
          .take_request();
  EXPECT_THAT(request.headers, ElementsAre(Pair("host", "Here"), Pair("x-tag", "a b")));
  EXPECT_EQ(request.header("x-tag"), "a b");
  EXPECT_EQ(request.header("origin"), std::nullopt);
  EXPECT_EQ(request.json_size, 2);
  EXPECT_GE(request.body.capacity(), 2 + kBodyPadding);
}

TEST(RequestParser, ChoosesTheCodingWithTheMostWeight) {
  using enum Coding;
  const std::pair<const char*, Coding> cases[] = {
      {"", kIdentity},
      {"br, zstd", kIdentity},
      {"deflate, gzip, br", kGzip},
      {"Deflate", kDeflate},
      {"gzip;q=0.5, deflate ; Q=0.8", kDeflate},
      {"gzip;q=0", kIdentity},
      {"gzip;q=0.5, identity", kIdentity},
      {"gzip;q=0,, deflate,", kDeflate},
      {"*", kGzip},
      {"gzip;q=0.000, *;q=0.1", kDeflate},
      {"gzip;q=0.1\r\nAccept-Encoding: deflate", kDeflate},
  };
  for (const auto& [value, coding] : cases) {
    const std::string request = post("", fmt::format("Accept-Encoding: {}\r\n", value));
    EXPECT_EQ(Parser().read(request).response_form().coding, coding) << value;
  }
}

TEST(RequestBody, MemoryFollowsWhatHasArrivedAndStopsAtTheLimit) {
  constexpr std::size_t kLimit = 3'000'000;
  ByteBudget budget(SIZE_MAX);
  ByteBudget::Share share(budget);
  RequestBody begun(kLimit, false, share);
  ASSERT_TRUE(begun.append("a"));
  EXPECT_LT(begun.finish().capacity(), 64 << 10);

  const std::string largest(kLimit, 'a');
  RequestBody full(kLimit, true, share);
  ASSERT_TRUE(full.append(packed(largest)));
  EXPECT_FALSE(full.append(packed("a")));
  const std::string kept = full.finish();
  EXPECT_TRUE(kept == largest);
  EXPECT_EQ(kept.capacity(), kLimit + kBodyPadding);
}

bool connect(int socket, const FrontEnd& server) {
  const sockaddr_in address{.sin_family = AF_INET,
                            .sin_port = htons(server.port()),
                            .sin_addr = {htonl(INADDR_LOOPBACK)}};
  return ::connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

/// A blocking connection to a server on loopback.
class Client {
 public:
  explicit Client(const FrontEnd& server) : socket_(::socket(AF_INET, SOCK_STREAM, 0)) {
    EXPECT_TRUE(connect(socket_, server));
    const timeval patience{.tv_sec = 60};
    ::setsockopt(socket_, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
  }
  Client(const Client&) = delete;
  ~Client() { ::close(socket_); }

  void send(std::string_view text) const {
    EXPECT_EQ(::send(socket_, text.data(), text.size(), MSG_NOSIGNAL), text.size());
  }

  /// For a connection that the server may have closed.
  void try_to_send(std::string_view text) const {
    ::send(socket_, text.data(), text.size(), MSG_NOSIGNAL);
  }

  /// Once this returns, the server's one thread has seen all that any client did before.
  void make_round_trip() const {
    for (int i = 0; i < 2; ++i) {
      send("GET /ping HTTP/1.1\r\n\r\n");
      EXPECT_THAT(receive(), StartsWith("HTTP/1.1 200"));
    }
  }

  [[nodiscard]] bool hears_within(std::chrono::milliseconds time) const {
    pollfd entry{.fd = socket_, .events = POLLIN};
    return ::poll(&entry, 1, static_cast<int>(time.count())) == 1;
  }

  /// Empty if the server has closed the connection.
  [[nodiscard]] std::string receive() const {
    std::string text(1 << 16, '\0');
    const ssize_t size = ::recv(socket_, text.data(), text.size(), 0);
    if (size >= 0) return text.substr(0, size);
    return errno == ECONNRESET ? "<reset>" : "<error>";
  }

  /// Or until the connection ends.
  [[nodiscard]] std::string receive_until(std::string_view end) const {
    std::string text;
    while (!text.ends_with(end)) {
      const std::string piece = receive();
      text += piece;
      if (piece.empty() || piece.starts_with('<')) break;
    }
    return text;
  }

  [[nodiscard]] std::string receive_all() const { return receive_until("<never>"); }

 private:
  int socket_;
};

/// The server answers /ping itself, and leaves every other request to the test.
class Http : public testing::Test {
 protected:
  FrontEnd& start(const Limits& limits = {}, int threads = 1) {
    const auto handler = [this](const HttpRequest& request,
                                const std::shared_ptr<HttpClient>& client) {
      if (request.target == "/ping") {
        client->respond({});
        return;
      }
      const std::lock_guard lock(mutex_);
      waiting_.push_back(client);
      arrived_.notify_one();
    };
    server = make_http_server({.limits = limits}, handler, budget, threads);
    server->start();
    return *server;
  }

  /// Sends a request, and returns what the handler would answer it through.
  std::shared_ptr<HttpClient> call(const Client& client, std::string_view request = post("")) {
    client.send(request);
    if (std::shared_ptr<HttpClient> caller = next_caller(60s)) return caller;
    throw std::runtime_error("the request did not reach the handler");
  }

  /// Null if no request reaches the handler in that time.
  std::shared_ptr<HttpClient> next_caller(std::chrono::milliseconds patience) {
    std::unique_lock lock(mutex_);
    if (!arrived_.wait_for(lock, patience, [&] { return !waiting_.empty(); })) return nullptr;
    std::shared_ptr<HttpClient> caller = std::move(waiting_.front());
    waiting_.pop_front();
    return caller;
  }

  void TearDown() override { server.reset(); }

  ByteBudget budget{100};
  std::unique_ptr<FrontEnd> server;

 private:
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::shared_ptr<HttpClient>> waiting_;
};

TEST_F(Http, AResponseHasItsTypeAndHeaders) {
  const Client client(start());
  call(client)->respond(
      {.status = 405, .text = "no", .content_type = "text/plain", .headers = {{"Allow", "GET"}}});
  EXPECT_EQ(client.receive(),
            "HTTP/1.1 405 Method Not Allowed\r\nConnection: keep-alive\r\nContent-Length: 2\r\n"
            "Content-Type: text/plain\r\nAllow: GET\r\n\r\nno");
}

TEST_F(Http, AClientThatHasGoneIsCancelled) {
  const Client witness(start());
  std::shared_ptr<HttpClient> caller;
  {
    const Client client(*server);
    caller = call(client);
    witness.make_round_trip();
    EXPECT_FALSE(caller->cancellation().cancelled());
  }
  witness.make_round_trip();
  EXPECT_TRUE(caller->cancellation().cancelled());
}

/// A busy machine may hold a client up for so long that it is closed before it has sent anything.
constexpr int kAttempts = 20;

TEST_F(Http, AnIdleClientIsClosedButNotOneThatWaitsForAModel) {
  start({.idle_timeout = 200ms});
  std::optional<Client> waiting;
  std::shared_ptr<HttpClient> caller;
  for (int attempt = 0; !caller; ++attempt) {
    ASSERT_LT(attempt, kAttempts);
    waiting.emplace(*server).try_to_send(post(""));
    while (!caller && !waiting->hears_within(0ms)) caller = next_caller(10ms);
  }
  const Client idle(*server);
  EXPECT_EQ(idle.receive(), "");
  caller->respond({.text = "late"});
  EXPECT_THAT(waiting->receive(), EndsWith("late"));
}

TEST_F(Http, TricklingDoesNotHoldAConnection) {
  start({.idle_timeout = 200ms});
  const auto answer_to_trickle = [&](std::string_view opening, std::string_view drop) {
    const Client client(*server);
    client.try_to_send(opening);
    for (int i = 0; !client.hears_within(50ms); ++i) {
      if (i == 1200) return std::string("still open");
      client.try_to_send(drop);
    }
    return client.receive();
  };
  for (const std::string_view opening :
       {"GET / HTTP/1.1\r\nA: ", "POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;"}) {
    std::string answer;
    for (int attempt = 0; attempt < kAttempts && (answer.empty() || answer == "<reset>");
         ++attempt) {
      answer = answer_to_trickle(opening, "a");
    }
    EXPECT_THAT(answer, AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("--idle-timeout-secs")));
  }
  EXPECT_THAT(answer_to_trickle("", "\r\n"), testing::AnyOf("", "<reset>"));
}

TEST_F(Http, AConnectionOverTheLimitIsRefusedUntilThereIsRoom) {
  const Client first(start({.max_connections = 2}));
  const auto refusal = AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("--max-connections"));
  {
    const Client second(*server);
    second.make_round_trip();
    const Client asking(*server);
    asking.send(post(std::string(10 << 20, 'a')));
    EXPECT_THAT(asking.receive_all(), AllOf(refusal, EndsWith("}")));
    EXPECT_THAT(Client(*server).receive_all(), refusal);
  }
  first.make_round_trip();
  Client(*server).make_round_trip();
}

TEST_F(Http, BodiesAreChargedFromArrivalUntilTheyAreAnswered) {
  const Client witness(start());
  const auto has_room_for = [&](std::size_t size) {
    witness.make_round_trip();
    try {
      ByteBudget::Share(budget).grow(size);
      return true;
    } catch (const Error&) {
      return false;
    }
  };
  {
    const Client unfinished(*server);
    unfinished.send("POST / HTTP/1.1\r\nContent-Length: 60000000\r\n\r\n0123456789");
    EXPECT_TRUE(has_room_for(90));
    EXPECT_FALSE(has_room_for(91));
  }
  EXPECT_TRUE(has_room_for(100));

  const Client waiting(*server);
  const auto caller = call(waiting, post_gzip(packed(std::string(60, 'a'))));
  const Client refused(*server);
  refused.send("POST / HTTP/1.1\r\nContent-Length: 41\r\n\r\n" + std::string(40, 'a'));
  EXPECT_FALSE(has_room_for(1));
  refused.send("a");
  EXPECT_THAT(refused.receive(),
              AllOf(StartsWith("HTTP/1.1 503"), HasSubstr("--max-queued-bytes")));
  EXPECT_TRUE(has_room_for(40));
  caller->respond({});
  EXPECT_TRUE(has_room_for(100));

  // Leaving does not free the memory of a request that is still in a queue.
  const auto gone = call(Client(*server), post("a"));
  EXPECT_FALSE(has_room_for(100));
  gone->respond({});
  EXPECT_TRUE(has_room_for(100));
}

TEST_F(Http, EventsAreChunksThatLeaveAtOnce) {
  const Client client(start());
  for (int stream = 0; stream < 2; ++stream) {
    const auto caller = call(client);
    caller->send_event("1");
    EXPECT_THAT(client.receive_until("\n\n\r\n"),
                AllOf(HasSubstr("Content-Type: text/event-stream; charset=utf-8\r\n"),
                      HasSubstr("Transfer-Encoding: chunked\r\n"),
                      EndsWith("\r\n\r\n9\r\ndata: 1\n\n\r\n")));
    caller->send_event("0123456789");
    caller->end_events();
    EXPECT_EQ(client.receive_until("0\r\n\r\n"), "12\r\ndata: 0123456789\n\n\r\n0\r\n\r\n");
  }
  call(client)->end_events();
  EXPECT_THAT(client.receive(), AllOf(StartsWith("HTTP/1.1 200"), EndsWith("\r\n\r\n0\r\n\r\n")));
}

TEST_F(Http, EventsForHttp10EndWithTheConnection) {
  const Client client(start());
  const auto caller = call(client, "GET / HTTP/1.0\r\nConnection: keep-alive\r\n\r\n");
  caller->send_event("1");
  EXPECT_THAT(client.receive_until("\n\n"),
              AllOf(HasSubstr("Connection: close"), Not(HasSubstr("chunked")),
                    EndsWith("\r\n\r\ndata: 1\n\n")));
  caller->end_events();
  EXPECT_EQ(client.receive(), "");
}

TEST_F(Http, OnlyAReaderThatFallsBehindIsCutOff) {
  const Client stalled(start({.max_stream_backlog = 300'000}));
  const Client reading(*server);
  const auto to_stalled = call(stalled);
  const auto to_reading = call(reading);
  const std::string event(100'000, 'a');
  // The kernel's buffers fill first.
  for (int i = 0; i < 1000 && !to_stalled->cancellation().cancelled(); ++i) {
    to_stalled->send_event(event);
    to_reading->send_event(event);
    ASSERT_THAT(reading.receive_until("\n\n\r\n"), EndsWith("a\n\n\r\n"));
  }
  ASSERT_TRUE(to_stalled->cancellation().cancelled());
  to_stalled->end_events();
  EXPECT_TRUE(stalled.receive_all().ends_with("<reset>"));
  to_reading->end_events();
  EXPECT_EQ(reading.receive(), "0\r\n\r\n");
}

TEST_F(Http, DrainingFinishesWhatHasBegun) {
  const Client waiting(start());
  const Client sending(*server);
  const Client idle(*server);
  const auto caller = call(waiting);
  sending.send("GET /ping HTTP/1.1\r\n");
  idle.make_round_trip();

  server->drain(Clock::time_point::max());
  EXPECT_EQ(idle.receive(), "");
  const File late(::socket(AF_INET, SOCK_STREAM, 0), "a socket");
  EXPECT_FALSE(connect(late.descriptor(), *server));
  caller->respond({.text = "done"});
  EXPECT_THAT(waiting.receive_all(), AllOf(HasSubstr("Connection: close"), EndsWith("done")));
  sending.send("\r\n");
  EXPECT_THAT(sending.receive(), StartsWith("HTTP/1.1 200"));
  server->wait();
}

TEST_F(Http, DrainingGivesUpAtTheEarliestDeadlineWhoeverHoldsTheClient) {
  start({}, 2);
  const Client on_first_thread(*server);
  const Client waiting(*server);
  const auto caller = call(waiting);
  server->drain(Clock::time_point::max());
  EXPECT_EQ(on_first_thread.receive(), "");
  server->drain(Clock::now());
  server->wait();
  server->wait();
  EXPECT_EQ(waiting.receive(), "");
  EXPECT_TRUE(caller->cancellation().cancelled());
  server.reset();
  caller->respond({});
}

TEST_F(Http, APortIsTakenAtOnceAndFreeAgainAfterAStop) {
  const auto take = [&](std::uint16_t port) {
    return make_http_server({.port = port}, nullptr, budget, 1, "--some-port");
  };
  const auto unstarted = take(0);
  EXPECT_TRUE(unstarted->is_loopback());
  const Client client(start());
  for (const FrontEnd* holder : {unstarted.get(), server.get()}) {
    EXPECT_THAT(
        [&] { take(holder->port()); },
        ThrowsMessage<Error>(AllOf(HasSubstr(holder->address()), HasSubstr("--some-port"))));
  }
  client.make_round_trip();
  const std::uint16_t port = server->port();
  server.reset();
  EXPECT_NO_THROW(take(port)->start());
}

}  // namespace
}  // namespace ingot::server
