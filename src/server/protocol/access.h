#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::server {

/// Triton's groups of routes.
enum class Api : std::uint8_t {
  kHealth,
  kMetadata,
  kInference,
  kSharedMemory,
  kModelConfig,
  kModelRepository,
  kStatistics,
  kTrace,
  kLogging,
};

enum class Effect : std::uint8_t { kNone, kChangesServer };

/// Some groups of routes need a header with a certain value.
struct Restriction {
  std::vector<Api> apis;
  /// In lower case.
  std::string header;
  std::string value;
  /// What a client without it is told, in Triton's words.
  std::string refusal;
};

/// Reads Triton's "GROUP,GROUP:KEY=VALUE", whose header is `header_prefix` and KEY. Only gRPC has
/// a prefix. Throws.
Restriction parse_restriction(std::string_view text, std::string_view header_prefix);

struct AccessOptions {
  /// If not empty, all but Api::kHealth needs "Authorization: Bearer TOKEN".
  std::string token;
  std::vector<Restriction> restrictions;
  /// Besides localhost and addresses, the names by which a client without the token may call the
  /// server when it changes it.
  std::vector<std::string> allowed_hosts;
};

struct Denial {
  enum class Kind : std::uint8_t {
    kNoToken,     ///< 401, UNAUTHENTICATED
    kForbidden,   ///< 403, PERMISSION_DENIED
    kRestricted,  ///< 403, UNAVAILABLE, as under Triton
  };

  Kind kind;
  std::string message;
};

/// A request's header by its name in lower case, if it has it.
using HeaderLookup = std::function<std::optional<std::string_view>(std::string_view)>;

/// Why a request that came to a `loopback` address, or to another, must be refused, if it must.
std::optional<Denial> check_access(const AccessOptions& options, bool loopback, Api api,
                                   Effect effect, const HeaderLookup& header);

}  // namespace ingot::server
