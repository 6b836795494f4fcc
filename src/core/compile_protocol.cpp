#include "core/compile_protocol.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

namespace ingot {

// The learning rate is no part of an executable.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SGD, momentum, weight_decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Adam, beta1, beta2, eps, weight_decay)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AdamW, beta1, beta2, eps, weight_decay)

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

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

template <typename T>
void read(const Json& json, std::optional<T>& value) {
  if (!json.is_null()) value = json.get<T>();
}

Json training_to_json(const TrainingOptions& options) {
  return {{"loss", options.loss},
          {"optimizer", options.optimizer.index()},
          {"settings", std::visit([](const auto& each) { return Json(each); }, options.optimizer)},
          {"max_grad_norm", or_null(options.max_grad_norm)},
          {"accumulation_factor", options.accumulation_factor},
          {"accumulation_reduction", options.accumulation_reduction},
          {"pipelining", options.pipelining},
          {"stages", or_null(options.stages)},
          {"recompute", options.recompute},
          {"trainable", or_null(options.trainable)}};
}

TrainingOptions training_from_json(const Json& json) {
  constexpr std::array<Optimizer, std::variant_size_v<Optimizer>> kOptimizers = {SGD{}, Adam{},
                                                                                 AdamW{}};
  TrainingOptions options{.optimizer = kOptimizers.at(json.at("optimizer"))};
  std::visit([&](auto& each) { json.at("settings").get_to(each); }, options.optimizer);
  json.at("loss").get_to(options.loss);
  read(json.at("max_grad_norm"), options.max_grad_norm);
  json.at("accumulation_factor").get_to(options.accumulation_factor);
  json.at("accumulation_reduction").get_to(options.accumulation_reduction);
  json.at("pipelining").get_to(options.pipelining);
  read(json.at("stages"), options.stages);
  json.at("recompute").get_to(options.recompute);
  read(json.at("trainable"), options.trainable);
  return options;
}

Json request_to_json(const std::optional<TrainingRequest>& request) {
  if (!request) return {};
  return {{"options", training_to_json(request->options)},
          {"graph_digest", request->graph_digest},
          {"weight_digests", request->weight_digests}};
}

std::optional<TrainingRequest> request_from_json(const Json& json) {
  if (json.is_null()) return {};
  TrainingRequest request{training_from_json(json.at("options")), json.at("graph_digest")};
  json.at("weight_digests").get_to(request.weight_digests);
  return request;
}

}  // namespace

std::string encode(const CompileOptions& options) { return pack(options_to_json(options)); }
std::string encode(const TrainingOptions& options) { return pack(training_to_json(options)); }

std::string encode(const CompileRequest& request) {
  return pack({{"model", request.model.string()},
               {"origin", request.origin.string()},
               {"output", request.output.string()},
               {"dump_ir", request.dump_ir.string()},
               {"source_digest", request.source_digest},
               {"options", options_to_json(request.options)},
               {"anchors", request.anchors},
               {"session_record", request.session_record},
               {"training", request_to_json(request.training)}});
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
          .session_record = json.at("session_record").get<std::string>(),
          .training = request_from_json(json.at("training"))};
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
