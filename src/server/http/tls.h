// TLS over a socket. OpenSSL stays behind this header.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "server/http/socket.h"
#include "server/protocol/listen_options.h"

namespace ingot::server {

/// The server's side of one connection. A read and one other operation may be pending at once, and
/// it must outlive them. Their handlers run on the socket's thread.
class TlsStream {
 public:
  using Handler = std::function<void(const boost::system::error_code&, std::size_t)>;

  virtual ~TlsStream() = default;

  virtual void handshake(Handler handler) = 0;
  virtual void async_read_some(asio::mutable_buffer buffer, Handler handler) = 0;
  virtual void async_write_some(std::span<const asio::const_buffer> buffers, Handler handler) = 0;
  /// Tells the client that nothing follows, without waiting for it to say the same.
  virtual void shut_down(Handler handler) = 0;
};

/// Makes the stream for a socket, which must outlive it. Thread-safe.
using TlsFactory = std::function<std::unique_ptr<TlsStream>(Socket&)>;

/// For TLS 1.2 and later. Throws if a file cannot be used, or the key is not the certificate's.
TlsFactory load_tls(const TlsFiles& files);

/// Whether a handshake failed because the client sent an HTTP request instead.
bool is_plain_http(const boost::system::error_code& error);

}  // namespace ingot::server
