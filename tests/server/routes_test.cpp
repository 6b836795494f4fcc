#include "server/http/routes.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "empty_service.h"

namespace ingot::server {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

struct RecordingClient final : HttpClient {
  void respond(HttpResponse answer) override { responses.push_back(std::move(answer)); }
  void send_event(std::string data) override { events.push_back(std::move(data)); }
  void end_events() override { events.emplace_back("end"); }
  [[nodiscard]] const CancellationToken& cancellation() const override { return token; }

  std::vector<HttpResponse> responses;
  std::vector<std::string> events;
  CancellationToken token;
};

/// Answers each request at once with the same responses, and holds sequence 7 if told to.
struct ScriptedScheduler final : Scheduler {
  void enqueue(Job job) override {
    for (const Response& response : script) job.respond(response);
  }
  [[nodiscard]] std::size_t waiting() const override { return 0; }
  [[nodiscard]] bool has_sequences() const override { return live; }
  [[nodiscard]] bool holds(const SequenceId& id) const override {
    return live && id == SequenceId(std::uint64_t{7});
  }

  std::vector<Response> script;
  bool live = false;
};

Response part(std::string_view text) {
  return {.outputs = {Tensor::of_bytes({1}, {&text, 1})}, .final = false};
}

Response last(std::string_view text) { return {.outputs = part(text).outputs}; }

Response failure() { return {.error = Error(Code::kUnavailable, "busy")}; }

class Routes : public testing::Test, protected EmptyService {
 protected:
  /// The model "m", which takes no input.
  std::shared_ptr<const Model> serve(std::vector<Response> script, bool live_sequence = false) {
    auto scheduler = std::make_shared<ScriptedScheduler>();
    const bool decoupled = script.size() > 1;
    scheduler->script = std::move(script);
    scheduler->live = live_sequence;
    auto model = with_scheduler(
        {.name = "m", .outputs = {spec("y", DType::kBytes, {1})}, .decoupled = decoupled},
        std::move(scheduler));
    repository.publish("m", {model});
    return model;
  }

  std::shared_ptr<RecordingClient> send(HttpRequest request) {
    auto client = std::make_shared<RecordingClient>();
    request.headers.emplace_back("host", "localhost");
    protocol_routes(service, options)(std::move(request), client);
    return client;
  }

  HttpResponse answer(HttpRequest request) {
    const auto client = send(std::move(request));
    EXPECT_EQ(client->responses.size(), 1);
    EXPECT_THAT(client->events, IsEmpty());
    return client->responses.at(0);
  }

  HttpResponse post(std::string target, std::string body = "{}") {
    return answer({.method = "POST", .target = std::move(target), .body = std::move(body)});
  }

  std::vector<std::string> stream() {
    const auto client =
        send({.method = "POST", .target = "/v2/models/m/generate_stream", .body = "{}"});
    EXPECT_THAT(client->responses, IsEmpty());
    return client->events;
  }

  ListenOptions options;
};

struct Expected {
  const char* method;
  const char* target;
  const char* group;
  bool changes_server = false;
};

constexpr Expected kAllRoutes[] = {
    {"GET", "/v2/health/live", "health"},
    {"GET", "/v2/health/ready", "health"},
    {"GET", "/v2/models/m/ready", "health"},
    {"GET", "/v2", "metadata"},
    {"GET", "/v2/models/m/versions/1", "metadata"},
    {"GET", "/v2/models/m/config", "model-config"},
    {"POST", "/v2/models/m/infer", "inference"},
    {"POST", "/v2/models/m/generate", "inference"},
    {"POST", "/v2/models/m/versions/1/generate_stream", "inference"},
    {"GET", "/v2/models/stats", "statistics"},
    {"GET", "/v2/models/m/stats", "statistics"},
    {"POST", "/v2/repository/index", "model-repository"},
    {"POST", "/v2/repository/models/m/load", "model-repository", true},
    {"POST", "/v2/repository/models/m/unload", "model-repository", true},
    {"GET", "/v2/systemsharedmemory/status", "shared-memory"},
    {"GET", "/v2/systemsharedmemory/region/r/status", "shared-memory"},
    {"POST", "/v2/systemsharedmemory/region/r/register", "shared-memory", true},
    {"POST", "/v2/systemsharedmemory/region/r/unregister", "shared-memory", true},
    {"POST", "/v2/systemsharedmemory/unregister", "shared-memory", true},
    {"GET", "/v2/cudasharedmemory/status", "shared-memory"},
    {"GET", "/v2/cudasharedmemory/region/r/status", "shared-memory"},
    {"POST", "/v2/cudasharedmemory/region/r/register", "shared-memory", true},
    {"POST", "/v2/cudasharedmemory/region/r/unregister", "shared-memory", true},
    {"POST", "/v2/cudasharedmemory/unregister", "shared-memory", true},
    {"GET", "/v2/trace/setting", "trace"},
    {"POST", "/v2/trace/setting", "trace", true},
    {"GET", "/v2/models/m/trace/setting", "trace"},
    {"POST", "/v2/models/m/trace/setting", "trace", true},
    {"GET", "/v2/logging", "logging"},
    {"POST", "/v2/logging", "logging", true},
};

TEST_F(Routes, OnlyThoseThatChangeTheServerAreClosedToTheNetwork) {
  serve({last("a")});
  for (const Expected& route : kAllRoutes) {
    const unsigned status =
        answer({.method = route.method, .target = route.target, .loopback = false}).status;
    EXPECT_EQ(status == 401 || status == 403, route.changes_server) << route.target;
    EXPECT_NE(status, 405) << route.target;
  }
}

TEST_F(Routes, EachBelongsToTritonsGroup) {
  for (const Expected& route : kAllRoutes) {
    options.access.restrictions = {parse_restriction(std::string(route.group) + ":key=1", "")};
    EXPECT_EQ(answer({.method = route.method, .target = route.target}).status, 403) << route.target;
  }
}

TEST_F(Routes, TheTokenIsAskedForBeforeTheModelOrTheBodyIsLookedAt) {
  options.access.token = "secret";
  const HttpResponse response = post("/v2/models/absent/infer", "not JSON");
  EXPECT_EQ(response.status, 401);
  EXPECT_THAT(response.headers, Contains(Pair("WWW-Authenticate", "Bearer")));
}

TEST_F(Routes, AllowListsEachMethodOnce) {
  EXPECT_THAT(answer({.method = "PUT", .target = "/v2/logging"}).headers,
              ElementsAre(Pair("Allow", "GET, POST")));
  EXPECT_THAT(post("/v2/models/stats").headers, ElementsAre(Pair("Allow", "GET")));
  EXPECT_EQ(post("/v2/models/m/versions/1/trace/setting").status, 404);
  EXPECT_EQ(answer({.method = "GET", .target = "/metrics"}).status, 404);
}

TEST_F(Routes, RefuseADepthThatTheStackMightNotHold) {
  options.limits.max_json_depth = 1'000'000;
  EXPECT_THROW(protocol_routes(service, options), Error);
}

TEST_F(Routes, ALiveSequenceReachesTheModelThatWasReplaced) {
  const std::shared_ptr<const Model> replaced = serve({last("old")}, true);
  serve({last("new")});
  for (const char* route : {"/v2/models/m/infer", "/v2/models/m/generate"}) {
    EXPECT_THAT(post(route, R"({"id":"a","parameters":{"sequence_id":7}})").text, HasSubstr("old"));
    EXPECT_THAT(post(route, R"({"parameters":{"sequence_id":8}})").text, HasSubstr("new"));
    EXPECT_THAT(post(route, R"({"parameters":null})").text, HasSubstr("new"));
  }
  EXPECT_THAT(post("/v2/models/m/generate", R"({"sequence_id":7})").text, HasSubstr("old"));
}

TEST_F(Routes, GenerateAnswersOnceWithAnyErrorAheadOfTheCount) {
  serve({part("a"), part("b"), failure()});
  EXPECT_EQ(post("/v2/models/m/generate").status, 503);
  serve({part("a"), last("b")});
  EXPECT_THAT(post("/v2/models/m/generate").text, HasSubstr("gave 2"));
}

TEST_F(Routes, AStreamReportsAResponseThatJsonCannotHoldAndGoesOn) {
  serve({part("\xFF"), part("a"), last("b")});
  EXPECT_THAT(stream(), ElementsAre(HasSubstr("not UTF-8"), HasSubstr(R"("y":"a")"),
                                    HasSubstr(R"("y":"b")"), "end"));
}

}  // namespace
}  // namespace ingot::server
