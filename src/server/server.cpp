#include "server/server.h"

#include <algorithm>
#include <utility>

#include "server/repository/compiled_model.h"

namespace ingot::server {
namespace {

constexpr int kMaxIoThreads = 8;

}  // namespace

Server::Server(int threads)
    : cores_(threads > 0 ? std::min(threads, thread_count()) : thread_count()), workers_(cores_) {}

Server::~Server() {
  if (http_) http_->stop();
}

std::shared_ptr<const Model> Server::add(std::string name, const Executable& executable,
                                         QueuePolicy policy) {
  std::shared_ptr<const Model> model =
      make_compiled_model(std::move(name), executable, policy, workers_);
  repository_.add(model);
  return model;
}

HttpServer& Server::bind_http(const HttpOptions& options) {
  return http_.emplace(repository_, options, std::min(cores_, kMaxIoThreads));
}

}  // namespace ingot::server
