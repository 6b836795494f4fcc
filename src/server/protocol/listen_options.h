#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "server/protocol/access.h"

namespace ingot::server {

/// In PEM format.
struct TlsFiles {
  std::filesystem::path certificate;
  std::filesystem::path key;
  /// If not empty, clients need a certificate that one of these has signed.
  std::filesystem::path client_authorities;
};

/// What one front end accepts.
struct Limits {
  /// Of an HTTP body or a gRPC message, before decompression and after.
  std::size_t max_body_size = 64 << 20;
  std::size_t max_header_size = 32 << 10;
  int max_json_depth = 100;
  std::size_t max_connections = 4096;
  /// How long a client may neither send nor take a byte, unless it is waiting for a model.
  std::chrono::milliseconds idle_timeout = std::chrono::minutes(5);
  /// The bytes of responses that may wait for one stream's reader before the stream is ended.
  std::size_t max_stream_backlog = 64 << 20;
};

struct ListenOptions {
  std::string host = "127.0.0.1";
  /// 0 picks a free one.
  std::uint16_t port = 0;
  /// A listening socket to use in place of those two. It stays its owner's: the front end works on
  /// a duplicate.
  std::optional<int> socket;
  /// How long clients get to move elsewhere after FrontEnd::retire().
  std::chrono::milliseconds drain_time{0};
  std::optional<TlsFiles> tls;
  Limits limits;
  AccessOptions access;
  /// As for HeaderFilter.
  std::string header_forward_pattern;
  /// What POST /invocations runs. If empty, the only model.
  std::string default_model;
};

}  // namespace ingot::server
