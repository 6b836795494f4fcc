#include "server/http/json/response.h"

#include <fmt/format.h>

#include <iterator>
#include <utility>

#include "server/model.h"
#include "server/protocol/datatype.h"
#include "server/http/json/documents.h"
#include "server/http/json/element.h"

namespace ingot::server {

EncodedResponse encode_response(const Request& request, std::vector<Tensor> outputs,
                                const std::vector<bool>& binary_outputs) {
  const Model& model = *request.model;
  EncodedResponse encoded;
  std::string& json = encoded.json;
  const auto out = std::back_inserter(json);
  json.reserve(512);

  json += '{';
  if (!request.id.empty()) {
    json += R"("id":)";
    append_quoted(json, request.id);
    json += ',';
  }
  json += R"("model_name":)";
  append_quoted(json, model.name);
  fmt::format_to(out, R"(,"model_version":"{}","outputs":[)", model.version);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    Tensor& tensor = outputs[i];
    json += i == 0 ? R"({"name":)" : R"(,{"name":)";
    append_quoted(json, model.outputs[request.outputs[i]].name);
    fmt::format_to(out, R"(,"datatype":"{}","shape":[{}],)", datatype_of(tensor.dtype()),
                   fmt::join(tensor.shape(), ","));
    if (binary_outputs[i]) {
      fmt::format_to(out, R"("parameters":{{"binary_data_size":{}}})", tensor.byte_size());
      encoded.binary.push_back(std::move(tensor));
    } else {
      json += R"("data":)";
      append_elements(json, tensor);
    }
    json += '}';
  }
  json += "]}";
  return encoded;
}

}  // namespace ingot::server
