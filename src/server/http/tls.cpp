#include "server/http/tls.h"

#include <boost/asio/ssl/context.hpp>
#include <boost/asio/ssl/stream.hpp>
#include <string_view>
#include <utility>

#include "core/fail.h"
#include "engine/file.h"

namespace ingot::server {
namespace {

namespace ssl = asio::ssl;
using boost::system::error_code;

class OpenSslStream final : public TlsStream {
 public:
  OpenSslStream(Socket& socket, ssl::context& context) : stream_(socket, context) {}

  void handshake(Handler handler) override {
    stream_.async_handshake(ssl::stream_base::server, WithoutSize{std::move(handler)});
  }

  void async_read_some(asio::mutable_buffer buffer, Handler handler) override {
    stream_.async_read_some(buffer, std::move(handler));
  }

  void async_write_some(std::span<const asio::const_buffer> buffers, Handler handler) override {
    stream_.async_write_some(buffers, std::move(handler));
  }

  void shut_down(Handler handler) override {
    SSL_set_shutdown(stream_.native_handle(), SSL_RECEIVED_SHUTDOWN);
    stream_.async_shutdown(WithoutSize{std::move(handler)});
  }

 private:
  struct WithoutSize {
    void operator()(const error_code& error) const { handler(error, 0); }
    Handler handler;
  };

  ssl::stream<Socket&> stream_;
};

/// Has OpenSSL read the file at `path` through `load`, which says whether it could.
void load_file(const std::filesystem::path& path, std::string_view contents,
               const std::function<bool(const char*)>& load) {
  // OpenSSL's own report does not tell a missing file from a malformed one.
  const File readable(path);
  const bool loaded = load(path.c_str());
  ERR_clear_error();
  if (!loaded) {
    fail(Code::kInvalidArgument, "cannot use '{}' for TLS: it must hold {} in PEM format",
         path.string(), contents);
  }
}

void load_identity(SSL_CTX* context, const TlsFiles& files) {
  // The default would ask for a passphrase on the terminal.
  SSL_CTX_set_default_passwd_cb(context, [](char*, int, int, void*) { return -1; });
  // The key first: after the certificate, one that does not match would seem to be malformed.
  load_file(files.key, "an unencrypted private key", [&](const char* path) {
    return SSL_CTX_use_PrivateKey_file(context, path, SSL_FILETYPE_PEM) == 1;
  });
  load_file(
      files.certificate, "a certificate that OpenSSL finds strong enough",
      [&](const char* path) { return SSL_CTX_use_certificate_chain_file(context, path) == 1; });
  if (SSL_CTX_check_private_key(context) != 1) {
    ERR_clear_error();
    fail(Code::kInvalidArgument,
         "the TLS key '{}' does not match the certificate '{}'. Give the key that it was made for",
         files.key.string(), files.certificate.string());
  }
}

void require_client_certificates(SSL_CTX* context, const std::filesystem::path& authorities) {
  load_file(authorities, "the certificates of the clients' authorities", [&](const char* path) {
    // Clients choose their certificate by this list.
    SSL_CTX_set_client_CA_list(context, SSL_load_client_CA_file(path));
    return SSL_CTX_load_verify_locations(context, path, nullptr) == 1;
  });
  SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
  // Without a name, OpenSSL fails the handshake of a client that tries to resume a session.
  constexpr unsigned char kName[] = "ingot";
  SSL_CTX_set_session_id_context(context, kName, sizeof kName);
}

}  // namespace

TlsFactory load_tls(const TlsFiles& files) {
  const auto context = std::make_shared<ssl::context>(ssl::context::tls_server);
  SSL_CTX* const native = context->native_handle();
  SSL_CTX_set_min_proto_version(native, TLS1_2_VERSION);
  SSL_CTX_set_options(native, SSL_OP_NO_RENEGOTIATION | SSL_OP_CIPHER_SERVER_PREFERENCE);
  load_identity(native, files);
  if (!files.client_authorities.empty()) {
    require_client_certificates(native, files.client_authorities);
  }
  return [context](Socket& socket) { return std::make_unique<OpenSslStream>(socket, *context); };
}

bool is_plain_http(const error_code& error) {
  return error.category() == asio::error::get_ssl_category() &&
         ERR_GET_REASON(error.value()) == SSL_R_HTTP_REQUEST;
}

}  // namespace ingot::server
