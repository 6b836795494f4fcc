#include "server/grpc/grpc_server.h"

#include <google/protobuf/stubs/logging.h>
#include <grpc/support/log.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <deque>
#include <future>

#include "core/fail.h"
#include "core/log.h"
#include "engine/file.h"
#include "server/grpc/call_loop.h"
#include "server/grpc/methods.h"
#include "server/grpc/open_sockets.h"
#include "server/http/tls.h"
#include "server/protocol/acceptor.h"

namespace ingot::server {
namespace rpc {
namespace {

using namespace std::chrono_literals;

/// Clients hold back any more than this on one connection.
constexpr int kMaxStreams = 4096;
/// What gRPC may allocate besides the messages that are arriving.
constexpr std::size_t kBookkeepingBytes = 64 << 20;
/// After the last call, how long clients have to take the last bytes and hang up. gRPC would wait
/// 20 seconds for one that is not looking at its connection.
constexpr auto kParting = 500ms;
/// Below this, clients would do little but reconnect.
constexpr auto kLeastAge = 500ms;

std::string contents_of(const std::filesystem::path& path) {
  const File file(path);
  std::string text(file.size(), '\0');
  text.resize(file.read_at(0, std::as_writable_bytes(std::span(text))));
  return text;
}

std::shared_ptr<grpc::ServerCredentials> credentials_of(const std::optional<TlsFiles>& files) {
  if (!files) return grpc::InsecureServerCredentials();
  // gRPC would start all the same, and then fail every handshake.
  load_tls(*files);
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs = {{contents_of(files->key), contents_of(files->certificate)}};
  if (!files->client_authorities.empty()) {
    options.pem_root_certs = contents_of(files->client_authorities);
    options.client_certificate_request = GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY;
  }
  return grpc::SslServerCredentials(options);
}

void set_limits(grpc::ServerBuilder& builder, const ListenOptions& options,
                const ByteBudget& budget) {
  const Limits& limits = options.limits;
  const auto set = [&](const char* name, std::uint64_t value) {
    // INT_MAX would mean "never" or "no limit".
    builder.AddChannelArgument(name, static_cast<int>(std::min<std::uint64_t>(value, INT_MAX - 1)));
  };
  const auto set_time = [&](const char* name, std::chrono::milliseconds time) {
    set(name, time.count());
  };

  // gRPC looks at a message's size only when it has all of it, and has inflated it. So GenericCall
  // does both, and the quota bounds what is arriving: beyond it, gRPC drops calls.
  builder.SetMaxReceiveMessageSize(-1);
  set(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(std::min<std::size_t>(budget.limit(), INT64_MAX / 2) +
                                   limits.max_body_size + kBookkeepingBytes));

  set(GRPC_ARG_MAX_METADATA_SIZE, limits.max_header_size);
  set(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxStreams);
  set_time(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, limits.idle_timeout);
  set_time(GRPC_ARG_MAX_CONNECTION_IDLE_MS, limits.idle_timeout);

  // A stream may stay open and silent, so pings find the clients that have vanished.
  set_time(GRPC_ARG_KEEPALIVE_TIME_MS,
           std::max<std::chrono::milliseconds>(limits.idle_timeout, 1min));
  set(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default, gRPC hangs up on clients that have keepalive pings of their own.
  set(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);

  // A shutdown cancels the calls that cross its GOAWAY on the wire. Only a connection's age sends
  // its client away without loss, so none is kept for as long as a drain lasts. Open calls go on.
  if (options.drain_time > 0ms) {
    set_time(GRPC_ARG_MAX_CONNECTION_AGE_MS, std::max(options.drain_time / 2, kLeastAge));
  }
}

gpr_timespec time_until(Clock::time_point deadline) {
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now());
  return gpr_time_add(gpr_now(GPR_CLOCK_MONOTONIC),
                      gpr_time_from_millis(left.count(), GPR_TIMESPAN));
}

class GrpcServer final : public FrontEnd {
 public:
  GrpcServer(const ListenOptions& options, Service& service, int threads)
      : port_(options, "--grpc-port"),
        site_{service, options, port_.is_loopback(), HeaderFilter(options.header_forward_pattern)},
        context_{generic_service_, [this](Call& call) { return dispatch(site_, call); },
                 options.limits} {
    grpc::ServerBuilder builder;
    set_limits(builder, options, service.request_bytes);
    builder.AddChannelArgument(GRPC_ARG_ENABLE_CHANNELZ, 0);
    builder.RegisterAsyncGenericService(&generic_service_);
    entrance_ = builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        credentials_of(options.tls));
    queues_.resize(threads);
    for (auto& queue : queues_) queue = builder.AddCompletionQueue();
    server_ = builder.BuildAndStart();
    if (!server_) fail(Code::kInternal, "gRPC did not start. Its own log lines may say why");
    for (const auto& queue : queues_) loops_.emplace_back(context_, *queue);
  }

  ~GrpcServer() override {
    drain(Clock::now());
    wait();
  }

  void start() override {
    acceptor_.emplace(port_, [this](int socket) { adopt(socket); });
  }

  void retire() override { acceptor_.reset(); }
  [[nodiscard]] bool has_clients() override { return sockets_.at_least(1); }

  void drain(Clock::time_point deadline) override {
    deadline_ = std::min(deadline_, deadline);
    if (shutdown_.valid()) return;
    acceptor_.reset();
    for (CallLoop& loop : loops_) loop.drain();
    // It tells clients to take their next calls elsewhere, and then blocks until all have left.
    shutdown_ = std::async(std::launch::async,
                           [this, deadline] { server_->Shutdown(time_until(deadline)); });
  }

  void wait() override {
    if (!shutdown_.valid()) return;
    for (const CallLoop& loop : loops_) loop.wait_until(deadline_);
    const Clock::time_point parted = std::min(deadline_, Clock::now() + kParting);
    if (shutdown_.wait_until(parted) == std::future_status::timeout) {
      grpc_server_cancel_all_calls(server_->c_server());
    }
    shutdown_.wait();
    loops_.clear();
  }

  [[nodiscard]] std::string address() const override { return port_.address(); }
  [[nodiscard]] std::uint16_t port() const override { return port_.number(); }
  [[nodiscard]] bool is_loopback() const override { return site_.loopback; }

 private:
  /// gRPC's own listener has no limit on connections, and cannot take its port before it serves.
  void adopt(int socket) {
    const std::size_t limit = site_.options.limits.max_connections;
    if (sockets_.at_least(limit)) {
      close(socket);
      fail(Code::kUnavailable, "{} are open already. Raise --max-connections", limit);
    }
    const int yes = 1;
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
    sockets_.add(socket);
    grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
        .listener_fd = port_.descriptor(), .fd = socket};
    entrance_->HandleNewConnection(&connection);
  }

  Port port_;
  const Site site_;
  grpc::AsyncGenericService generic_service_;
  LoopContext context_;
  std::vector<std::unique_ptr<grpc::ServerCompletionQueue>> queues_;
  std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor> entrance_;
  // Before the server, whose destructor shuts it down if the constructor fails.
  std::deque<CallLoop> loops_;
  std::unique_ptr<grpc::Server> server_;
  OpenSockets sockets_;
  std::optional<Acceptor> acceptor_;

  Clock::time_point deadline_ = Clock::time_point::max();
  std::future<void> shutdown_;
};

}  // namespace
}  // namespace rpc

void adopt_library_logs() {
  gpr_set_log_function([](gpr_log_func_args* line) {
    if (line->severity == GPR_LOG_SEVERITY_ERROR) {
      log::warning("gRPC: {}", line->message);
    } else {
      log::debug("gRPC: {}", line->message);
    }
  });
  // Protobuf's are about clients' malformed messages, and the clients are told.
  google::protobuf::SetLogHandler(
      [](google::protobuf::LogLevel level, const char*, int, const std::string& message) {
        if (level == google::protobuf::LOGLEVEL_FATAL) {
          log::error("protobuf: {}", message);
        } else {
          log::debug("protobuf: {}", message);
        }
      });
}

std::unique_ptr<FrontEnd> make_grpc_server(const ListenOptions& options, Service& service,
                                           int threads) {
  return std::make_unique<rpc::GrpcServer>(options, service, threads);
}

}  // namespace ingot::server
