#include "cli/serve/startup.h"

#include "core/fail.h"
#include "core/log.h"
#include "server/observability/log_settings.h"

namespace ingot::cli {

void set_up_log(const ServeCall& call) {
  server::update_log_settings(call.log_settings);
  if (!call.log_file.empty()) server::log_to_file(call.log_file);
  for (const std::string& flag : call.ignored) log::warning("{} has no effect", flag);
}

void require_all_models(const server::Server& server, std::string_view cure) {
  std::vector<std::string> failures;
  for (const server::ModelStatus& status : server.manager().index(/*only_ready=*/false)) {
    // A Python model may be served without being ready, or have unloaded another.
    if (status.state == "UNAVAILABLE" && status.reason != "unloaded" &&
        server.repository().versions(status.name).empty()) {
      failures.push_back(status.name);
    }
  }
  if (!failures.empty()) {
    fail(Code::kInvalidArgument, "failed to load '{}'{}", fmt::join(failures, "', '"), cure);
  }
}

void apply_exit_on_error(const server::Server& server, const ServeCall& call) {
  if (call.exit_on_error) require_all_models(server, "; --exit-on-error=false serves the rest");
}

}  // namespace ingot::cli
