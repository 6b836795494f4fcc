// What only C++ can show. The rest is tested from Python.
#include "ingot/server.h"

#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <future>

#include "ingot/builder.h"
#include "ingot/compile.h"
#include "ingot/error.h"

namespace ingot {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;
using Batch = std::span<const Server::Request>;
using Results = std::vector<Server::Tensors>;

const Server::BindOptions kXToY = {.inputs = {{"x", DType::kFloat32, {{}}}},
                                   .outputs = {{"y", DType::kFloat32, {{}}}}};

Tensor floats(const std::vector<float>& values) {
  Tensor tensor(DType::kFloat32, {std::ssize(values)});
  std::ranges::copy(values, tensor.elements<float>().begin());
  return tensor;
}

std::vector<float> y(Server& server, const std::string& model,
                     const Server::InferOptions& options = {}) {
  const Tensor result = server.infer(model, {{"x", floats({1, 2})}}, options).at("y");
  return {result.elements<float>().begin(), result.elements<float>().end()};
}

Results echo(Batch batch) { return {{{"y", batch[0].inputs.at("x")}}}; }

std::string http_post(int port, const std::string& path, const std::string& body) {
  const int client = socket(AF_INET, SOCK_STREAM, 0);
  const sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(INADDR_LOOPBACK)}};
  const std::string request = "POST " + path + " HTTP/1.1\r\nHost: localhost\r\nConnection: close" +
                              "\r\nContent-Length: " + std::to_string(body.size()) + "\r\n\r\n" +
                              body;
  EXPECT_EQ(connect(client, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
  EXPECT_EQ(send(client, request.data(), request.size(), MSG_NOSIGNAL), std::ssize(request));
  std::string reply;
  for (char byte = 0; read(client, &byte, 1) == 1;) reply += byte;
  close(client);
  return reply;
}

TEST(Server, ServesAFunctionOverHttpAndAgainAfterAStop) {
  Server server({{"http_port", "0"}, {"allow_grpc", "false"}});
  const auto first_input = [](Batch batch) {
    Results results;
    for (const auto& request : batch)
      results.push_back({{"OUTPUT_1", request.inputs.at("INPUT_1")}});
    return results;
  };
  const TensorSpec text = {"", DType::kBytes, {{}, {1}}};
  server.bind("f", first_input, {.inputs = {text}, .outputs = {text}, .max_batch_size = 4});
  EXPECT_THAT(server.model_config("f"), HasSubstr(R"("max_batch_size":4)"));

  for (int round = 0; round < 2; ++round) {
    EXPECT_FALSE(server.http_port());
    server.start();
    EXPECT_TRUE(server.is_alive());
    EXPECT_FALSE(server.grpc_port());
    const char* body =
        R"({"inputs":[{"name":"INPUT_1","datatype":"BYTES","shape":[2,1],"data":["a","b"]}]})";
    EXPECT_THAT(http_post(server.http_port().value_or(0), "/v2/models/f/infer", body),
                HasSubstr(R"(["a","b"])"));
    server.stop();
    EXPECT_FALSE(server.is_alive());
  }
}

TEST(Server, AFunctionCallsACompiledModelButNotItself) {
  Builder builder;
  const std::string x = builder.input("x", DType::kFloat32, {std::int64_t{2}});
  builder.output(builder.op("Add", {x, x}, {}, "y"));
  Server server({{"http_port", "0"}});
  server.add("twice", compile(builder.model(), {}, {.cache = false}));
  server.start();
  const auto forward = [&](Batch batch) -> Results {
    return {server.infer(std::get<std::string>(batch[0].parameters.at("to")), batch[0].inputs)};
  };
  server.bind("f", forward, kXToY);

  EXPECT_THAT(y(server, "f", {.parameters = {{"to", "twice"}}}), ElementsAre(2, 4));
  EXPECT_THAT([&] { y(server, "f", {.parameters = {{"to", "f"}}}); },
              ThrowsMessage<Error>(HasSubstr("f -> f")));
}

TEST(Server, AWrongResultFailsOnlyItsCall) {
  Server server({{"http_port", "0"}});
  Server::BindOptions options = kXToY;
  options.strict = true;
  const Server::Function functions[] = {
      [](Batch) -> Results { throw std::runtime_error("no luck"); },
      [](Batch) { return Results(2); },
      [](Batch) -> Results { return {{{"y", Tensor(DType::kInt8, {2})}}}; }, echo};
  for (const Server::Function& function : functions) {
    server.bind("f", function, options);
    ++options.version;
  }
  server.start();
  int version = 0;
  for (const char* words : {"no luck", "2 results for 1 requests", "'y'"}) {
    EXPECT_THAT([&] { y(server, "f", {.version = ++version}); },
                ThrowsMessage<Error>(HasSubstr(words)));
  }
  EXPECT_THAT(y(server, "f"), ElementsAre(1, 2));
}

TEST(Server, AFunctionStopsItAndIsGoneWithIt) {
  auto capture = std::make_shared<int>();
  {
    Server server({{"http_port", "0"}, {"exit_timeout_secs", "9999"}});
    const auto stop = [&server, capture](Batch batch) {
      server.stop();
      return echo(batch);
    };
    server.bind("f", stop, kXToY);
    server.start();
    EXPECT_THAT(y(server, "f"), ElementsAre(1, 2));
    EXPECT_FALSE(server.is_alive());
  }
  EXPECT_EQ(capture.use_count(), 1);
}

TEST(Server, AStopFailsTheCallOfAFunctionThatIsStuck) {
  std::promise<void> entered;
  std::promise<void> release;
  Server server({{"http_port", "0"}, {"exit_timeout_secs", "0"}});
  const auto stuck = [&entered, released = release.get_future().share()](Batch batch) {
    entered.set_value();
    released.wait();
    return echo(batch);
  };
  server.bind("f", stuck, kXToY);
  server.start();
  auto stop = std::async(std::launch::async, [&] {
    entered.get_future().wait();
    server.stop();
  });
  EXPECT_THAT([&] { y(server, "f"); }, ThrowsMessage<Error>(HasSubstr("stopped before")));
  release.set_value();
  stop.get();
}

TEST(Server, SurvivesALogWhoseReaderHasGone) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto serve = [] {
    std::signal(SIGPIPE, SIG_DFL);
    int ends[2];
    if (pipe(ends) != 0 || close(ends[0]) != 0 || dup2(ends[1], STDERR_FILENO) < 0) _exit(2);
    Server server({{"http_port", "0"}, {"log_verbose", "1"}, {"http_thread_count", "1"}});
    server.bind("f", echo, kXToY);
    server.start();
    y(server, "f");
    server.stop();
    _exit(std::signal(SIGPIPE, SIG_DFL) == SIG_DFL ? 0 : 3);
  };
  EXPECT_EXIT(serve(), testing::ExitedWithCode(0), "");
}

TEST(Server, NamesAWrongOption) {
  EXPECT_THAT([] { Server(Server::Options(1, {"http_port", "-1"})); },
              ThrowsMessage<Error>(HasSubstr("http_port")));
}

}  // namespace
}  // namespace ingot
