#pragma once

#include <memory>
#include <optional>
#include <string>

#include "ingot/executable.h"
#include "server/http/http_server.h"
#include "server/model.h"
#include "server/repository/repository.h"
#include "server/scheduling/workers.h"

namespace ingot::server {

/// Owns the models, the workers that run them and the front end. Use it from one thread.
class Server {
 public:
  /// Computes on at most `threads` cores at once; 0 for all.
  explicit Server(int threads);
  /// Lets the requests that have begun finish.
  ~Server();

  std::shared_ptr<const Model> add(std::string name, const Executable& executable,
                                   QueuePolicy policy);

  /// Takes the address at once, so that a busy one is known before models are compiled. Clients
  /// are accepted from the result's start(). Call it at most once.
  HttpServer& bind_http(const HttpOptions& options);

 private:
  const int cores_;
  Repository repository_;
  std::optional<HttpServer> http_;
  // Last, so that its threads have ended before anything that they use is destroyed.
  Workers workers_;
};

}  // namespace ingot::server
