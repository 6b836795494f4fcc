#include "server/http/json/response.h"

#include <map>
#include <variant>

#include "core/fail.h"
#include "server/http/json/documents.h"
#include "server/http/json/element.h"
#include "server/http/json/integer.h"
#include "server/model.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

constexpr std::string_view kAskForBinary =
    "ask for it with the infer route's parameter binary_data";

/// The elements, with commas between them.
void append_data(std::string& json, const ReplyOutput& output) {
  require_json_form(output.name, output.tensor.dtype());
  if (output.tensor.dtype() != DType::kBytes) {
    append_elements(json, output.tensor, 0, output.tensor.element_count());
    return;
  }
  const std::span texts = output.tensor.elements<const std::string_view>();
  for (std::size_t i = 0; i < texts.size(); ++i) {
    if (i > 0) json += ',';
    if (!append_quoted_if_utf8(json, texts[i])) {
      fail(Code::kInvalidArgument,
           "output '{}': element {} is not UTF-8, so it cannot be sent as JSON; {}", output.name, i,
           kAskForBinary);
    }
  }
}

void append_value(std::string& json, std::string_view key, const Parameter& value) {
  if (const auto* text = std::get_if<std::string>(&value)) {
    if (!append_quoted_if_utf8(json, *text)) {
      fail(Code::kInternal, "the model's response has a parameter '{}' that is not UTF-8", key);
    }
  } else if (const auto* flag = std::get_if<bool>(&value)) {
    json += *flag ? "true" : "false";
  } else if (const auto* real = std::get_if<double>(&value)) {
    append_real(json, *real);
  } else if (const auto* count = std::get_if<std::uint64_t>(&value)) {
    append_integer(json, *count);
  } else {
    append_integer(json, std::get<std::int64_t>(value));
  }
}

/// A field that follows another, unless it would be empty.
void append_parameters(std::string& json, const Parameters& parameters) {
  if (parameters.empty()) return;
  json += R"(,"parameters":{)";
  for (const auto& [key, value] : parameters) {
    append_quoted(json, key);
    json += ':';
    append_value(json, key, value);
    json += ',';
  }
  json.back() = '}';
}

void append_output(HttpResponse& response, const ReplyOutput& output, bool binary) {
  std::string& json = response.text;
  json += R"({"name":)";
  append_quoted(json, output.name);
  json.append(R"(,"datatype":")")
      .append(datatype_of(output.tensor.dtype()))
      .append(R"(","shape":[)");
  for (const std::int64_t extent : output.tensor.shape()) {
    if (json.back() != '[') json += ',';
    append_integer(json, extent);
  }
  json += ']';
  if (output.in_shared_memory) {
    // The client knows where the data is.
  } else if (binary) {
    const Tensor& bytes = response.binary.emplace_back(packed(output.tensor));
    json += R"(,"parameters":{"binary_data_size":)";
    append_integer(json, bytes.byte_size());
    json += '}';
  } else {
    json += R"(,"data":[)";
    append_data(json, output);
    json += ']';
  }
  json += '}';
}

}  // namespace

HttpResponse encode_response(const Request& request, const Parameters& parameters,
                             std::span<const ReplyOutput> outputs, const BinaryOutputs& binary) {
  HttpResponse response;
  std::string& json = response.text;
  json.reserve(512);

  json += '{';
  if (!request.id.empty()) {
    json += R"("id":)";
    append_quoted(json, request.id);
    json += ',';
  }
  json += R"("model_name":)";
  append_quoted(json, request.model->name);
  json += R"(,"model_version":")";
  append_integer(json, request.model->version);
  json += '"';
  append_parameters(json, parameters);
  json += R"(,"outputs":[)";
  for (const ReplyOutput& output : outputs) {
    if (json.back() != '[') json += ',';
    append_output(response, output, binary.includes(output.position));
  }
  json += "]}";
  return response;
}

std::string encode_generated(const Request& request, const Parameters& parameters,
                             std::span<const ReplyOutput> outputs) {
  // All share one set of names, in which the first to claim a name keeps it.
  std::map<std::string_view, std::string> fields;
  for (const ReplyOutput& output : outputs) {
    std::string& json = fields[output.name];
    const bool is_list = output.tensor.element_count() != 1;
    if (is_list) json += '[';
    append_data(json, output);
    if (is_list) json += ']';
  }
  const auto add = [&](std::string_view key, const Parameter& value) {
    const auto [field, is_new] = fields.try_emplace(key);
    if (is_new) append_value(field->second, key, value);
  };
  if (!request.id.empty()) add("id", request.id);
  add("model_name", request.model->name);
  add("model_version", std::to_string(request.model->version));
  for (const auto& [key, value] : parameters) add(key, value);

  std::string json = "{";
  for (const auto& [key, value] : fields) {
    append_quoted(json, key);
    json.append(":").append(value).append(",");
  }
  json.back() = '}';
  return json;
}

void require_json_form(std::string_view output, DType dtype) {
  if (!has_json_form(dtype)) {
    fail(Code::kInvalidArgument, "output '{}': {} cannot be sent as JSON; {}", output,
         datatype_of(dtype), kAskForBinary);
  }
}

}  // namespace ingot::server
