#include "server/protocol/access.h"

#include <arpa/inet.h>
#include <fmt/ranges.h>
#include <openssl/crypto.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.h"

namespace ingot::server {
namespace {

constexpr std::size_t kNowhere = std::string_view::npos;

/// In the order of Api.
constexpr std::array<std::string_view, 9> kApiNames = {
    "health",           "metadata",   "inference", "shared-memory", "model-config",
    "model-repository", "statistics", "trace",     "logging"};

char to_lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

bool same_in_any_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, to_lower, to_lower);
}

/// Takes as long wherever the two differ.
bool is_secret(std::string_view given, std::string_view secret) {
  return given.size() == secret.size() &&
         CRYPTO_memcmp(given.data(), secret.data(), secret.size()) == 0;
}

std::optional<Denial> check_token(std::string_view token, const HeaderLookup& header) {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view given = header("authorization").value_or("");
  if (!same_in_any_case(given.substr(0, kScheme.size()), kScheme)) {
    return Denial{Denial::Kind::kNoToken,
                  "this server needs its access token. Send it in the header "
                  "'authorization: Bearer TOKEN'"};
  }
  given.remove_prefix(std::min(given.find_first_not_of(' ', kScheme.size()), given.size()));
  if (is_secret(given, token)) return {};
  return Denial{Denial::Kind::kNoToken,
                "the access token is wrong. Send the one that the server was started with"};
}

/// Whether a browser says that it acts for a page that is not this server's.
bool is_cross_origin(const HeaderLookup& header) {
  const std::string_view site = header("sec-fetch-site").value_or("none");
  if (!same_in_any_case(site, "none") && !same_in_any_case(site, "same-origin")) return true;

  const std::optional<std::string_view> origin = header("origin");
  if (!origin) return false;
  const std::optional<std::string_view> host = header("host");
  const std::size_t scheme_end = origin->find("://");  // "null" has none.
  return !host || scheme_end == kNowhere ||
         !same_in_any_case(origin->substr(scheme_end + 3), *host);
}

/// Without the port, and without the dot that may end a full name.
std::string_view host_name(std::string_view host) {
  const std::size_t colon = host.rfind(':');
  if (colon != kNowhere && host.find_first_not_of("0123456789", colon + 1) == kNowhere) {
    host = host.substr(0, colon);
  }
  if (host.ends_with('.')) host.remove_suffix(1);
  return host;
}

bool is_address(std::string_view name) {
  const bool v6 = name.starts_with('[') && name.ends_with(']');
  const std::string text(v6 ? name.substr(1, name.size() - 2) : name);
  in6_addr ignored{};
  return inet_pton(v6 ? AF_INET6 : AF_INET, text.c_str(), &ignored) == 1;
}

/// Whoever owns any other name can point it at this machine, which makes their page same-origin.
bool is_trusted(std::string_view name, const std::vector<std::string>& allowed_hosts) {
  return same_in_any_case(name, "localhost") || is_address(name) ||
         std::ranges::any_of(allowed_hosts, [&](const std::string& allowed) {
           return same_in_any_case(name, host_name(allowed));
         });
}

/// Why a request that has the token, if there is one, may still not change the server.
std::optional<std::string> reason_to_forbid_change(const AccessOptions& options, bool loopback,
                                                   const HeaderLookup& header) {
  if (is_cross_origin(header)) {
    return "a web page on another origin may not change the server. Call it from a program that "
           "sends neither Origin nor Sec-Fetch-Site";
  }
  if (!options.token.empty()) return {};
  if (!loopback) {
    return "this call changes the server, which needs an access token on an address that is not "
           "loopback. Start the server with INGOT_ACCESS_TOKEN or --access-token-file, and send "
           "the header 'authorization: Bearer TOKEN'";
  }
  const std::string_view name = host_name(header("host").value_or("localhost"));
  if (is_trusted(name, options.allowed_hosts)) return {};
  return fmt::format(
      "the server may not be changed under the host name '{}'. Call it by its address or as "
      "localhost, or start it with an access token or with that name as an --allowed-host",
      name);
}

}  // namespace

Restriction parse_restriction(std::string_view text, std::string_view header_prefix) {
  const bool http = header_prefix.empty();
  const std::string_view noun = http ? "api" : "protocol";
  const std::size_t colon = text.find(':');
  const std::size_t equals = text.find('=', colon);
  if (equals == kNowhere || equals == colon + 1 || equals + 1 == text.size()) {
    // The text holds a secret, so it is not repeated.
    fail(Code::kInvalidArgument, "a restricted {} must have the form GROUP,GROUP:KEY=VALUE", noun);
  }

  Restriction restriction;
  for (std::size_t start = 0; start <= colon;) {
    const std::size_t end = text.find_first_of(",:", start);
    const std::string_view name = text.substr(start, end - start);
    const auto found = std::ranges::find(kApiNames, name);
    if (found == kApiNames.end()) {
      fail(Code::kInvalidArgument, "unknown restricted {} '{}'. The groups are {}", noun, name,
           fmt::join(kApiNames, ", "));
    }
    restriction.apis.push_back(static_cast<Api>(found - kApiNames.begin()));
    start = end + 1;
  }
  restriction.header = std::string(header_prefix).append(text, colon + 1, equals - colon - 1);
  restriction.value = text.substr(equals + 1);
  restriction.refusal = fmt::format("This {} is restricted, expecting header '{}'",
                                    http ? "API" : "protocol", restriction.header);
  std::ranges::transform(restriction.header, restriction.header.begin(), to_lower);
  return restriction;
}

std::optional<Denial> check_access(const AccessOptions& options, bool loopback, Api api,
                                   Effect effect, const HeaderLookup& header) {
  if (!options.token.empty() && api != Api::kHealth) {
    if (std::optional<Denial> denial = check_token(options.token, header)) return denial;
  }
  for (const Restriction& restriction : options.restrictions) {
    if (std::ranges::find(restriction.apis, api) != restriction.apis.end() &&
        !is_secret(header(restriction.header).value_or(""), restriction.value)) {
      return Denial{Denial::Kind::kRestricted, restriction.refusal};
    }
  }
  if (effect == Effect::kChangesServer) {
    if (std::optional<std::string> reason = reason_to_forbid_change(options, loopback, header)) {
      return Denial{Denial::Kind::kForbidden, std::move(*reason)};
    }
  }
  return {};
}

}  // namespace ingot::server
