#include "server/server.h"

#include <algorithm>
#include <ranges>
#include <thread>
#include <utility>

#include "engine/threads.h"
#include "server/grpc/grpc_server.h"
#include "server/http/http_server.h"
#include "server/http/routes.h"
#include "server/observability/statistics.h"
#include "server/scheduling/hosts.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

constexpr int kMaxIoThreads = 8;

/// How often a stopping server looks for requests that are unanswered.
constexpr std::chrono::milliseconds kStopInterval(2);

}  // namespace

/// All but the front ends.
struct Server::Core {
  Core(ServerOptions& options, int cores)
      : workers(cores),
        cache(options.cache_size > 0 ? std::make_unique<ResponseCache>(options.cache_size)
                                     : nullptr),
        hosts(service, workers),
        manager(std::move(options.models), repository, workers, cache.get(), &hosts),
        service{.name = std::move(options.name),
                .strict_readiness = options.strict_readiness,
                .repository = repository,
                .manager = manager,
                .shared_memory = SharedMemory(options.allow_shared_memory),
                .tracer = Tracer(options.trace),
                .request_bytes = ByteBudget(options.max_queued_bytes)} {}

  [[nodiscard]] bool is_busy() const {
    return hosts.any_is_busy() ||
           std::ranges::any_of(repository.alive(), [](const std::shared_ptr<const Model>& model) {
             return model->statistics->has_unanswered();
           });
  }

  Workers workers;
  const std::unique_ptr<ResponseCache> cache;
  Hosts hosts;
  Repository repository;
  ModelManager manager;
  Service service;
};

Server::Server(ServerOptions options)
    : drain_time_(options.drain_time),
      exit_timeout_(options.exit_timeout),
      finalize_timeout_(options.models.loader.python.finalize_timeout),
      cores_(threads_within(options.threads)),
      core_(std::make_shared<Core>(options, cores_)),
      service_(core_->service) {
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
  if (const auto& sagemaker = options.sagemaker) {
    listeners_.push_back({"SageMaker", sagemaker->tls.has_value(),
                          make_http_server(*sagemaker, sagemaker_routes(service_, *sagemaker),
                                           service_.request_bytes, io_threads, "--sagemaker-port",
                                           protocol_bodies(*sagemaker))});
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
  core_->hosts.close(finalize_timeout_, core_);
  Repository& repository = core_->repository;
  repository.drain();
  // The object stays, since a backend's own thread may use it until its model is destroyed.
  core_->workers.stop();
  for (const auto& model : repository.all()) repository.publish(model->name, {});
}

void Server::start() {
  for (const Listener& listener : listeners_) listener.front_end->start();
}

/// Closing a connection unannounced would lose a request that is on its way.
void Server::see_clients_off(Clock::time_point deadline) {
  // Not for a scraper, which calls too seldom to be waited for.
  auto serving = listeners_ | std::views::filter([](const Listener& listener) {
                   return listener.protocol != "metrics";
                 });
  for (const Listener& listener : serving) listener.front_end->retire();
  for (const Listener& listener : serving) {
    while (listener.front_end->has_clients() && Clock::now() < deadline) {
      std::this_thread::sleep_for(kStopInterval);
    }
  }
}

void Server::stop(Clock::time_point deadline) {
  if (service_.draining) return;
  if (drain_time_.count() > 0) see_clients_off(std::min(deadline, Clock::now() + drain_time_));
  service_.draining = true;
  for (const Listener& listener : listeners_) listener.front_end->drain(deadline);
  repository().drain();
  manager().stop();
  // For a model whose load was just ending.
  repository().drain();
  for (const Listener& listener : listeners_) listener.front_end->wait();

  // What is left are calls from inside the process, and requests whose clients have gone.
  while (core_->is_busy() && Clock::now() < deadline) std::this_thread::sleep_for(kStopInterval);
  core_->hosts.interrupt_busy();
  // For the sequences that wait on an instance that is stuck.
  repository().drain();
}

}  // namespace ingot::server
