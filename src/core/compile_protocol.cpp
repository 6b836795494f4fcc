#include "core/compile_protocol.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace ingot {
namespace {

using Json = nlohmann::json;

// Requests are MessagePack, which carries tensors and paths that are not UTF-8 as they are.
std::string pack(const Json& json) {
  std::string bytes;
  Json::to_msgpack(json, bytes);
  return bytes;
}

Json options_to_json(const CompileOptions& options) {
  Json constants = Json::object();
  for (const auto& [name, tensor] : options.constants) {
    const auto bytes = tensor.elements<std::uint8_t>();
    constants[name] = {{"dtype", tensor.dtype()},
                       {"shape", tensor.shape()},
                       {"data", Json::binary({bytes.begin(), bytes.end()})}};
  }
  return {{"targets", options.targets},
          {"dims", options.dims},
          {"shapes", options.shapes},
          {"constants", constants},
          {"options", options.options}};
}

CompileOptions options_from_json(const Json& json) {
  CompileOptions options;
  json.at("targets").get_to(options.targets);
  json.at("dims").get_to(options.dims);
  json.at("shapes").get_to(options.shapes);
  json.at("options").get_to(options.options);
  for (const auto& [name, value] : json.at("constants").items()) {
    const Tensor tensor(value.at("dtype").get<DType>(), value.at("shape").get<Shape>());
    std::ranges::copy(value.at("data").get_binary(), tensor.elements<std::uint8_t>().begin());
    options.constants.emplace(name, tensor);
  }
  return options;
}

}  // namespace

std::string encode(const CompileOptions& options) { return pack(options_to_json(options)); }

std::string encode(const CompileRequest& request) {
  return pack({{"model", request.model.string()},
               {"origin", request.origin.string()},
               {"output", request.output.string()},
               {"dump_ir", request.dump_ir.string()},
               {"source_digest", request.source_digest},
               {"options", options_to_json(request.options)},
               {"anchors", request.anchors},
               {"session_record", request.session_record}});
}

CompileRequest decode_request(std::string_view bytes) {
  const Json json = Json::from_msgpack(bytes);
  return {.model = json.at("model").get<std::string>(),
          .origin = json.at("origin").get<std::string>(),
          .output = json.at("output").get<std::string>(),
          .dump_ir = json.at("dump_ir").get<std::string>(),
          .source_digest = json.at("source_digest").get<std::string>(),
          .options = options_from_json(json.at("options")),
          .anchors = json.at("anchors").get<std::vector<std::string>>(),
          .session_record = json.at("session_record").get<std::string>()};
}

std::string encode(const CompileEvent& event) {
  Json json;
  if (const auto* error = std::get_if<Error>(&event)) {
    json = {{"code", error->code()}, {"message", error->what()}};
  } else {
    const auto& progress = std::get<CompileProgress>(event);
    json = {{"stage", progress.stage}, {"fraction", progress.fraction}};
  }
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

CompileEvent decode_event(std::string_view line) {
  const Json json = Json::parse(line);
  if (json.contains("code")) {
    return Error(json.at("code").get<Code>(), json.at("message").get<std::string>());
  }
  return CompileProgress{json.at("stage").get<std::string>(), json.at("fraction").get<double>()};
}

}  // namespace ingot
