#include <fmt/format.h>

#include <set>
#include <utility>

#include "core/fail.h"
#include "server/http/handlers/submission.h"
#include "server/http/sagemaker/endpoint.h"
#include "server/http/sagemaker/invocation.h"

namespace ingot::server::handlers {
namespace {

using namespace sagemaker;

/// The way back to a caller of either route.
struct Caller {
  std::shared_ptr<HttpClient> client;
  HttpHeaders echoed;
  bool of_endpoint = false;

  void respond(HttpResponse response) const {
    response.headers.insert(response.headers.end(), echoed.begin(), echoed.end());
    client->respond(of_endpoint ? as_endpoint_response(std::move(response)) : std::move(response));
  }
};

struct InvocationSink {
  Caller caller;
  ReplyPlan plan;
  ReplyForm form;

  void operator()(const Request& request, Response& response) const {
    caller.respond(to_http(request, plan, response, [&](std::span<const ReplyOutput> outputs) {
      try {
        return encode_invocation(request, response.parameters, outputs, form);
      } catch (const MediaError& error) {
        return error_response(error.status, error.what());
      }
    }));
  }
};

void run(const Call& call, std::string_view name, const Caller& caller) {
  try {
    const BodyType type = body_type_of(call.request);
    const JsonText json(call.request.body, type.json_size, call.max_json_depth);
    const auto sequence = [&] {
      return type.json_size == 0 ? std::nullopt : peek_at_json_sequence(json);
    };
    std::shared_ptr<const Model> model = call.service.repository.find(name, "", sequence);
    require_single_response(*model);
    RequestBuilder builder = begin_request(call, std::move(model));
    builder.set_id(call.request.header("x-amzn-sagemaker-inference-id").value_or(""));
    auto [built, form] = decode_invocation(call.request, type, json, std::move(builder));
    submit(call, std::move(built.request),
           InvocationSink{caller, std::move(built.plan), std::move(form)});
  } catch (const MediaError& error) {
    caller.respond(error_response(error.status, error.what()));
  } catch (...) {
    caller.respond(error_response(current_error()));
  }
}

std::string default_model(const Call& call) {
  if (!call.default_model.empty()) return std::string(call.default_model);
  std::set<std::string> names;
  for (const auto& model : call.service.repository.all()) names.insert(model->name);
  if (names.empty()) fail(Code::kUnavailable, "no model is loaded");
  if (names.size() > 1) {
    fail(Code::kInvalidArgument,
         "the server has the models '{}'. Call /endpoints/NAME/invocations, or start it with "
         "--default-model",
         fmt::join(names, "', '"));
  }
  return *names.begin();
}

}  // namespace

Answer ping(const Call& call) {
  const bool ready = call.service.ready() && (call.default_model.empty() ||
                                              call.service.model_ready(call.default_model, ""));
  if (ready) return HttpResponse{};
  return error_response(503,
                        call.service.draining ? "the server is stopping" : "a model is not ready");
}

Answer invoke(const Call& call) {
  run(call, default_model(call), {call.client, echoed_headers(call.request)});
  return {};
}

Answer invoke_endpoint(const Call& call) {
  Caller caller{.client = call.client, .of_endpoint = true};
  if (call.service.repository.versions(call.name).empty()) {
    return validation_error(
        fmt::format("Endpoint {} not found: this server has no model of that name", call.name));
  }
  try {
    check_endpoint_headers(call.request);
    caller.echoed = echoed_headers(call.request);
  } catch (const Error& error) {
    return validation_error(error.what());
  }
  run(call, call.name, caller);
  return {};
}

}  // namespace ingot::server::handlers
