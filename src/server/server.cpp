#include "server/server.h"

#include <algorithm>
#include <utility>

#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/http/routes.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

constexpr int kMaxIoThreads = 8;

}  // namespace

Server::Server(ServerOptions options)
    : exit_timeout_(options.exit_timeout),
      cores_(options.threads > 0 ? std::min(options.threads, thread_count()) : thread_count()),
      workers_(std::make_unique<Workers>(cores_)),
      cache_(options.cache_size > 0 ? std::make_unique<ResponseCache>(options.cache_size)
                                    : nullptr),
      manager_(std::move(options.models), repository_, *workers_, cache_.get()),
      service_{.name = std::move(options.name),
               .strict_readiness = options.strict_readiness,
               .repository = repository_,
               .manager = manager_,
               .shared_memory = SharedMemory(options.allow_shared_memory),
               .tracer = Tracer(options.trace),
               .request_bytes = ByteBudget(options.max_queued_bytes)} {
  take_addresses(options);
}

void Server::take_addresses(const ServerOptions& options) {
  const int io_threads = std::min(cores_, kMaxIoThreads);
  if (const auto& http = options.http) {
    listeners_.push_back(
        {"HTTP", http->tls.has_value(),
         make_http_server(*http, protocol_routes(service_, *http), service_.request_bytes,
                          io_threads, "--http-port", protocol_bodies(*http))});
  }
  if (const auto& grpc = options.grpc) {
    listeners_.push_back(
        {"gRPC", grpc->tls.has_value(), make_grpc_server(*grpc, service_, io_threads)});
  }
  if (const auto& metrics = options.metrics) {
    listeners_.push_back(
        {"metrics", metrics->tls.has_value(),
         make_http_server(*metrics, metrics_routes(service_), service_.request_bytes, 1,
                          "--metrics-port", [](const HttpRequest&) { return false; })});
  }
}

Server::~Server() {
  stop();
  // Whatever may still answer a request ends before the front ends that it would answer through.
  // The object stays, since a backend's own thread may use it until its model is destroyed.
  workers_->stop();
  for (const auto& model : repository_.all()) repository_.publish(model->name, {});
}

void Server::start() {
  for (const Listener& listener : listeners_) listener.front_end->start();
}

void Server::stop(Clock::time_point deadline) {
  if (service_.draining.exchange(true)) return;
  for (const Listener& listener : listeners_) listener.front_end->drain(deadline);
  repository_.drain();
  manager_.stop();
  // For a model whose load was just ending.
  repository_.drain();
  for (const Listener& listener : listeners_) listener.front_end->wait();
}

}  // namespace ingot::server
