#include "server/protocol/access.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <map>

#include "ingot/error.h"
#include "server/protocol/byte_budget.h"

namespace ingot::server {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;
using testing::ThrowsMessage;

using Headers = std::map<std::string_view, std::string_view>;

struct Call {
  Headers headers;
  Api api = Api::kModelRepository;
  Effect effect = Effect::kChangesServer;
  bool loopback = true;
};

std::string verdict(const AccessOptions& options, const Call& call) {
  const auto header = [&](std::string_view name) {
    const auto found = call.headers.find(name);
    return found == call.headers.end() ? std::nullopt : std::optional(found->second);
  };
  const auto denial = check_access(options, call.loopback, call.api, call.effect, header);
  if (!denial) return "allowed";
  constexpr const char* kKinds[] = {"no token: ", "forbidden: ", "restricted: "};
  return kKinds[static_cast<int>(denial->kind)] + denial->message;
}

const AccessOptions kWithToken{.token = "s3cret"};

TEST(Access, TheTokenGuardsAllButHealth) {
  for (int i = 0; i <= static_cast<int>(Api::kLogging); ++i) {
    const auto api = static_cast<Api>(i);
    EXPECT_THAT(verdict(kWithToken, {.api = api, .effect = Effect::kNone}),
                StartsWith(api == Api::kHealth ? "allowed" : "no token"));
  }
}

TEST(Access, OnlyTheWholeTokenPassesUnderTheSchemeInAnyCase) {
  for (const char* given : {"Bearer s3cret", "bearer s3cret", "BEARER   s3cret"}) {
    EXPECT_EQ(verdict(kWithToken, {{{"authorization", given}}}), "allowed") << given;
  }
  for (const char* given : {"", "Bearer", "Bearer ", "s3cret", "Bearers3cret", "Basic s3cret",
                            "Bearer s3cre", "Bearer s3crets", "Bearer S3CRET"}) {
    EXPECT_THAT(verdict(kWithToken, {{{"authorization", given}}}),
                AllOf(StartsWith("no token"), Not(HasSubstr("s3cre"))))
        << given;
  }
}

TEST(Access, BeyondLoopbackAChangeNeedsAToken) {
  EXPECT_EQ(verdict({}, {}), "allowed");
  EXPECT_EQ(verdict({}, {.effect = Effect::kNone, .loopback = false}), "allowed");
  EXPECT_THAT(verdict({}, {.headers = {{"authorization", "Bearer "}}, .loopback = false}),
              AllOf(StartsWith("forbidden"), HasSubstr("INGOT_ACCESS_TOKEN")));
  EXPECT_EQ(
      verdict(kWithToken, {.headers = {{"authorization", "Bearer s3cret"}}, .loopback = false}),
      "allowed");
}

TEST(Access, APageOnAnotherOriginChangesNothingEvenWithTheToken) {
  const Headers foreign[] = {
      {{"origin", "null"}},
      {{"origin", ""}},
      {{"origin", "https://page.example"}},
      {{"origin", "http://localhost:3000"}},
      {{"origin", "http://localhost:8000.page.example"}},
      {{"sec-fetch-site", "cross-site"}},
      {{"sec-fetch-site", "same-site"}},
      {{"sec-fetch-site", "same-origin"}, {"origin", "https://page.example"}},
  };
  for (Headers headers : foreign) {
    headers.insert({{"host", "localhost:8000"}, {"authorization", "Bearer s3cret"}});
    for (const AccessOptions& options : {AccessOptions(), kWithToken}) {
      EXPECT_THAT(verdict(options, {headers}), StartsWith("forbidden: a web page"))
          << testing::PrintToString(headers);
      EXPECT_EQ(verdict(options, {.headers = headers, .effect = Effect::kNone}), "allowed");
    }
  }
  EXPECT_THAT(verdict({}, {{{"origin", "http://localhost"}}}), StartsWith("forbidden"));
  EXPECT_EQ(verdict({}, {{{"host", "localhost:8000"},
                          {"origin", "http://LOCALHOST:8000"},
                          {"sec-fetch-site", "same-origin"}}}),
            "allowed");
}

TEST(Access, AChangeNeedsATrustedHostNameOrTheToken) {
  const AccessOptions options{.allowed_hosts = {"Models.internal", "proxy:443"}};
  for (const char* host : {"localhost", "LocalHost.:80", "127.0.0.1:8000", "192.0.2.1", "[::1]",
                           "[::1]:8000", "models.INTERNAL:8000", "proxy"}) {
    EXPECT_EQ(verdict(options, {{{"host", host}}}), "allowed") << host;
  }
  for (const char* host : {"", "page.example:8000", "localhost.page.example", "[page.example]",
                           "127.0.0.1.page.example", "xmodels.internal", "localhost:x"}) {
    const std::string origin = std::string("http://") + host;
    EXPECT_THAT(verdict(options, {{{"host", host}, {"origin", origin}}}),
                AllOf(StartsWith("forbidden"), HasSubstr("--allowed-host")))
        << host;
    EXPECT_EQ(verdict(options, {.headers = {{"host", host}}, .effect = Effect::kNone}), "allowed");
    EXPECT_EQ(verdict(kWithToken, {{{"host", host}, {"authorization", "Bearer s3cret"}}}),
              "allowed");
  }
}

TEST(Restriction, GuardsItsGroupsInTritonsWords) {
  const AccessOptions http{.restrictions = {parse_restriction("health,trace:Admin-Key=a=b:c", "")}};
  EXPECT_THAT(http.restrictions[0].apis, ElementsAre(Api::kHealth, Api::kTrace));
  EXPECT_EQ(verdict(http, {.api = Api::kLogging}), "allowed");
  EXPECT_EQ(verdict(http, {{{"admin-key", "a=b:c"}}, Api::kTrace}), "allowed");
  for (const Headers& headers : {Headers(), Headers{{"admin-key", "a"}}}) {
    EXPECT_EQ(verdict(http, {headers, Api::kHealth, Effect::kNone}),
              "restricted: This API is restricted, expecting header 'Admin-Key'");
  }

  const AccessOptions grpc{
      .restrictions = {parse_restriction("model-repository:k=v", "triton-grpc-protocol-")}};
  EXPECT_EQ(verdict(grpc, {{{"triton-grpc-protocol-k", "v"}}}), "allowed");
  EXPECT_EQ(verdict(grpc, {{{"k", "v"}}}),
            "restricted: This protocol is restricted, expecting header 'triton-grpc-protocol-k'");
}

TEST(Restriction, AMalformedOneIsAnError) {
  for (const char* text : {"", "health", "health:k", "health:=v", "health:k=", "k=v"}) {
    EXPECT_THAT([&] { parse_restriction(text, ""); }, ThrowsMessage<Error>(HasSubstr("KEY=VALUE")))
        << text;
  }
  EXPECT_THAT([] { parse_restriction("health,model-reposit:k=v", ""); },
              ThrowsMessage<Error>(HasSubstr("unknown restricted api 'model-reposit'")));
  EXPECT_THAT([] { parse_restriction(":k=v", "prefix-"); },
              ThrowsMessage<Error>(HasSubstr("unknown restricted protocol ''")));
}

TEST(ByteBudget, SharesAddUpToTheLimitAndComeBack) {
  ByteBudget budget(100);
  ByteBudget::Share share(budget);
  share.grow(40);
  {
    ByteBudget::Share first(budget);
    first.grow(50);
    const ByteBudget::Share moved(std::move(first));
    EXPECT_THAT([&] { share.grow(11); },
                ThrowsMessage<Error>(HasSubstr("Try again later, or raise --max-queued-bytes")));
    share.grow(10);
  }
  share.grow(50);
  EXPECT_THAT([&] { share.grow(SIZE_MAX); }, ThrowsMessage<Error>(HasSubstr("Send less")));
  share.clear();
  share.grow(100);
  EXPECT_THROW(share.grow(1), Error);
}

}  // namespace
}  // namespace ingot::server
