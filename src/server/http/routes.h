#pragma once

#include <memory>

#include "server/http/message.h"
#include "server/repository/repository.h"
#include "server/request.h"

namespace ingot::server {

/// The client that waits for a response.
class HttpClient {
 public:
  virtual ~HttpClient() = default;

  /// Call it once for each request, from any thread.
  virtual void respond(HttpResponse response) = 0;
  /// Cancelled when the client goes away.
  [[nodiscard]] virtual const CancellationToken& cancellation() const = 0;
};

/// Serves the Open Inference Protocol. Answers `client` now or later, errors included.
void route(const Repository& repository, HttpRequest request,
           const std::shared_ptr<HttpClient>& client);

}  // namespace ingot::server
