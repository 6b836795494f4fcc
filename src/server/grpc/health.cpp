#include "server/grpc/health.h"

#include "core/fail.h"

namespace ingot::server::rpc {
namespace {

using grpc::health::v1::HealthCheckRequest;
using grpc::health::v1::HealthCheckResponse;

bool is_known(const HealthCheckRequest& request) {
  const std::string& name = request.service();
  return name.empty() || name == kInferenceService || name == kHealthService;
}

HealthCheckResponse health_of(const Service& service, bool known) {
  HealthCheckResponse response;
  if (!known) {
    response.set_status(HealthCheckResponse::SERVICE_UNKNOWN);
  } else {
    response.set_status(service.ready() ? HealthCheckResponse::SERVING
                                        : HealthCheckResponse::NOT_SERVING);
  }
  return response;
}

class Watch final : public Handler {
 public:
  Watch(const Service& service, Call& call) : service_(service), call_(call) {}

  void on_message(const Incoming& message) override {
    known_ = is_known(message.as<HealthCheckRequest>());
    report_change();
  }

  void on_tick() override { report_change(); }

  void on_drain() override {
    report_change();
    call_.finish(status_of(stopping_error()), {});
  }

 private:
  void report_change() {
    if (!known_) return;
    const HealthCheckResponse health = health_of(service_, *known_);
    if (std::exchange(reported_, health.status()) != health.status()) {
      call_.write(serialise(health));
    }
  }

  const Service& service_;
  Call& call_;
  /// Empty until the request has come.
  std::optional<bool> known_;
  HealthCheckResponse::ServingStatus reported_ = HealthCheckResponse::UNKNOWN;
};

}  // namespace

HealthCheckResponse check_health(Service& service, const HealthCheckRequest& request) {
  if (!is_known(request)) {
    fail(Code::kNotFound, "there is no service '{}'. Ask about '{}', or leave the name empty",
         request.service(), kInferenceService);
  }
  return health_of(service, true);
}

std::unique_ptr<Handler> handle_watch(const Site& site, Call& call) {
  return std::make_unique<Watch>(site.service, call);
}

}  // namespace ingot::server::rpc
