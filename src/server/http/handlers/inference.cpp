#include <fmt/format.h>

#include <span>
#include <utility>

#include "core/fail.h"
#include "server/http/handlers/submission.h"
#include "server/http/json/generate.h"
#include "server/http/json/request.h"
#include "server/http/json/response.h"

namespace ingot::server::handlers {
namespace {

struct InferSink {
  std::shared_ptr<HttpClient> client;
  ReplyPlan plan;
  BinaryOutputs binary_outputs;

  void operator()(const Request& request, Response& response) const {
    client->respond(to_http(request, plan, response, [&](std::span<const ReplyOutput> outputs) {
      return encode_response(request, response.parameters, outputs, binary_outputs);
    }));
  }
};

BuiltRequest read_generate(const Call& call) {
  const JsonText json = call.json();
  const auto sequence = [&] { return peek_at_generate_sequence(json); };
  return decode_generate(
      json, begin_request(call, call.service.repository.find(call.name, call.version, sequence)));
}

bool only_ends_stream(const Response& response) {
  return response.final && !response.error && response.outputs.empty() &&
         response.parameters.empty();
}

HttpResponse generated(const Request& request, const ReplyPlan& plan, Response& response) {
  return to_http(request, plan, response, [&](std::span<const ReplyOutput> outputs) {
    return HttpResponse{.text = encode_generated(request, response.parameters, outputs)};
  });
}

/// Waits for the end, since only that shows whether the model gave exactly one response.
struct GenerateSink {
  std::shared_ptr<HttpClient> client;
  ReplyPlan plan;
  std::size_t count = 0;
  /// The first error, or else the first response.
  HttpResponse answer;

  void operator()(const Request& request, Response& response) {
    if (!only_ends_stream(response)) {
      if (count == 0 || (response.error && answer.status == 200)) {
        answer = generated(request, plan, response);
      }
      ++count;
    }
    if (!response.final) return;
    if (count != 1 && answer.status == 200) {
      answer = error_response(
          400, fmt::format("generate needs exactly 1 response, but model '{}' gave {}: use "
                           "generate_stream",
                           request.model->name, count));
    }
    client->respond(std::move(answer));
  }
};

struct GenerateStreamSink {
  std::shared_ptr<HttpClient> client;
  ReplyPlan plan;
  bool started = false;

  void operator()(const Request& request, Response& response) {
    if (!only_ends_stream(response)) {
      HttpResponse event = generated(request, plan, response);
      // An error that is all of the answer can still have its status.
      if (event.status != 200 && response.final && !started) {
        client->respond(std::move(event));
        return;
      }
      started = true;
      client->send_event(std::move(event.text));
    }
    if (response.final) client->end_events();
  }
};

}  // namespace

Answer model_infer(const Call& call) {
  std::string& body = call.request.body;
  const std::size_t json_size = call.request.json_size.value_or(body.size());
  if (json_size > body.size()) {
    fail(Code::kInvalidArgument, "Inference-Header-Content-Length is {}, but the body has {} bytes",
         json_size, body.size());
  }
  const bool bare = call.request.json_size == 0;
  const JsonText json(body, json_size, call.max_json_depth);
  const std::span binary = std::as_bytes(std::span(body)).subspan(json_size);

  const auto sequence = [&] { return bare ? std::nullopt : peek_at_sequence(json); };
  std::shared_ptr<const Model> model =
      call.service.repository.find(call.name, call.version, sequence);
  require_single_response(*model);
  auto [built, binary_outputs] =
      bare ? decode_bare_tensor(binary, begin_request(call, std::move(model)))
           : decode_request(json, binary, begin_request(call, std::move(model)));
  submit(call, std::move(built.request),
         InferSink{call.client, std::move(built.plan), std::move(binary_outputs)});
  return {};
}

Answer generate(const Call& call) {
  auto [request, plan] = read_generate(call);
  submit(call, std::move(request), GenerateSink{call.client, std::move(plan)});
  return {};
}

Answer generate_stream(const Call& call) {
  auto [request, plan] = read_generate(call);
  submit(call, std::move(request), GenerateStreamSink{call.client, std::move(plan)});
  return {};
}

}  // namespace ingot::server::handlers
