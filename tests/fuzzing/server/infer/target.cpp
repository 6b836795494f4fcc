// An input is a line "ROUTE MODEL", and then the request:
//
//   infer        JSON, perhaps followed by a zero byte and binary tensors
//   generate     JSON
//   grpc         a ModelInferRequest
//   invocations  a line for each of Content-Type and Accept, and the body
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/stubs/logging.h>

#include <algorithm>
#include <string>

#include "fixture.h"
#include "server/grpc/field_limit.h"
#include "server/grpc/infer_codec.h"
#include "server/http/json/generate.h"
#include "server/http/json/request.h"
#include "server/http/sagemaker/invocation.h"
#include "server/protocol/listen_options.h"

namespace ingot::server::fuzzing {
namespace {

constexpr int kDepth = Limits().max_json_depth;

/// The server looks for a sequence first, but only while a replaced model has one.
void peek(std::optional<SequenceStep> (*read)(const JsonText&), const JsonText& json) {
  try {
    read(json);
  } catch (const Error&) {
    return;
  }
}

/// An answer is much like a request, so that its tensors can be read back.
void read_back(std::string_view model, const HttpResponse& response,
               std::span<const ReplyOutput> outputs) {
  std::string body = response.text;
  const std::string_view key = R"("outputs":)";
  body.replace(0, body.find(key) + key.size(), R"({"inputs":)");
  const std::size_t json_size = body.size();
  for (const Tensor& bytes : response.binary) {
    body.append(bytes.elements<char>().begin(), bytes.elements<char>().end());
  }
  const JsonText json(body, json_size, kDepth);
  try {
    const auto again = decode_request(json, std::as_bytes(std::span(body)).subspan(json_size),
                                      builder_for(model), /*binary_outputs=*/true);
    require_inputs(again.built.request, outputs, body);
  } catch (const Error& error) {
    require(false, "an answer's tensors can be sent again", error.what() + ('\n' + body));
  }
}

void infer(std::string_view model, std::string_view binary) {
  std::string body(take_until(binary, '\0'));
  const JsonText json(body, body.size(), kDepth);
  const std::span bytes = std::as_bytes(std::span(binary));
  peek(peek_at_sequence, json);
  auto [built, binary_outputs] = body.empty() ? decode_bare_tensor(bytes, builder_for(model))
                                              : decode_request(json, bytes, builder_for(model));
  Request& request = built.request;
  encode_response(request, request.parameters, answer(built), binary_outputs);

  // All of the inputs, as they are.
  request.id.clear();
  request.outputs.clear();
  for (std::size_t i = 0; i < request.inputs.size(); ++i) {
    if (request.inputs[i]) request.outputs.push_back(i);
  }
  if (request.outputs.empty()) return;
  const std::vector<ReplyOutput> outputs = answer({request, {}});
  read_back(model, encode_response(request, {}, outputs, {.by_default = true}), outputs);
  read_back(model, encode_response(request, {}, outputs, {}), outputs);
}

void generate(std::string_view model, std::string body) {
  const JsonText json(body, body.size(), kDepth);
  peek(peek_at_generate_sequence, json);
  const BuiltRequest built = decode_generate(json, builder_for(model));
  const std::string line = encode_generated(built.request, built.request.parameters, answer(built));
  require(line.find_first_of("\r\n") == std::string::npos, "an event is one line", line);
}

void grpc(std::string_view model, std::string_view bytes) {
  const google::protobuf::LogSilencer silencer;
  const int size = static_cast<int>(bytes.size());
  inference::ModelInferRequest message;
  google::protobuf::io::ArrayInputStream stream(bytes.data(), size);
  rpc::check_field_count(stream, message);
  if (!message.ParseFromArray(bytes.data(), size)) return;

  RequestBuilder builder = builder_for(model);
  builder.set_id(message.id());
  for (auto& [key, value] : rpc::decode_parameters(message)) {
    builder.set_parameter(key, std::move(value));
  }
  rpc::decode_tensors(message, builder);
  const BuiltRequest built = std::move(builder).finish();
  const std::vector<ReplyOutput> outputs = answer(built);
  const rpc::Outgoing reply =
      rpc::encode_reply({model, "1", built.request.id, built.request.parameters, outputs});
  inference::ModelInferResponse response;
  require(!reply.inserts.empty() || (response.ParseFromString(reply.bytes) &&
                                     response.raw_output_contents_size() == std::ssize(outputs)),
          "a client can parse the answer");
}

void invocations(std::string_view model, std::string_view rest) {
  HttpRequest request;
  request.headers.emplace_back("content-type", take_until(rest, '\n'));
  request.headers.emplace_back("accept", take_until(rest, '\n'));
  request.body = rest;
  const sagemaker::BodyType type = sagemaker::body_type_of(request);
  const JsonText json(request.body, type.json_size, kDepth);
  if (type.json_size > 0) peek(sagemaker::peek_at_json_sequence, json);
  const auto [built, form] = decode_invocation(request, type, json, builder_for(model));
  encode_invocation(built.request, built.request.parameters, answer(built), form);
}

void run(std::string_view rest) try {
  const std::string_view route = take_until(rest, ' ');
  const std::string_view model = take_until(rest, '\n');
  if (route == "infer") infer(model, rest);
  if (route == "generate") generate(model, std::string(rest));
  if (route == "grpc") grpc(model, rest);
  if (route == "invocations") invocations(model, rest);
} catch (const Error& error) {
  require(error.code() != Code::kInternal, "a bad request is blamed on its client", error.what());
} catch (const sagemaker::MediaError&) {
  return;
}

}  // namespace
}  // namespace ingot::server::fuzzing

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ingot::server::fuzzing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
