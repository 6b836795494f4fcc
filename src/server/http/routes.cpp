#include "server/http/routes.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <string>
#include <utility>

#include "server/http/json/documents.h"
#include "server/http/json/request.h"
#include "server/http/json/response.h"

namespace ingot::server {
namespace {

/// A request on its way to a handler. It is answered by the returned response, if there is one.
struct Call {
  const Repository& repository;
  HttpRequest& request;
  const std::shared_ptr<HttpClient>& client;
  std::string model_name;
  std::string_view model_version;

  [[nodiscard]] std::shared_ptr<const Model> model() const {
    return repository.find(model_name, model_version);
  }
};

using Answer = std::optional<HttpResponse>;

/// The server listens only once every model is loaded, and no longer when it drains.
Answer healthy(const Call&) { return HttpResponse{}; }

Answer server_metadata(const Call&) { return HttpResponse{.json = server_metadata_json()}; }

Answer model_ready(const Call& call) {
  try {
    static_cast<void>(call.model());
    return HttpResponse{};
  } catch (const Error& error) {
    return error_response(400, error.what());
  }
}

Answer model_metadata(const Call& call) {
  const std::shared_ptr<const Model> model = call.model();
  return HttpResponse{.json = model_metadata_json(*model, call.repository.versions(model->name))};
}

Answer model_config(const Call& call) {
  return HttpResponse{.json = model_config_json(*call.model())};
}

HttpResponse to_http(const Request& request, Response response,
                     const std::vector<bool>& binary_outputs) {
  if (response.error) return error_response(*response.error);
  try {
    auto [json, binary] = encode_response(request, std::move(response.outputs), binary_outputs);
    return {.json = std::move(json), .binary = std::move(binary)};
  } catch (...) {
    return error_response(current_error());
  }
}

Answer model_infer(const Call& call) {
  DecodedRequest decoded = decode_request(std::move(call.request.body), call.request.json_size,
                                          call.model(), call.client->cancellation());
  infer(std::move(decoded.request),
        [client = call.client, binary_outputs = std::move(decoded.binary_outputs)](
            const Request& request, Response response) {
          client->respond(to_http(request, std::move(response), binary_outputs));
        });
  return {};
}

struct Route {
  /// Whether `path` follows /v2/models/NAME[/versions/N].
  bool of_model;
  std::string_view path;
  std::string_view method;
  Answer (*handler)(const Call&);
};

constexpr Route kRoutes[] = {
    {true, "/infer", "POST", model_infer},       {true, "", "GET", model_metadata},
    {true, "/ready", "GET", model_ready},        {true, "/config", "GET", model_config},
    {false, "/v2", "GET", server_metadata},      {false, "/v2/health/live", "GET", healthy},
    {false, "/v2/health/ready", "GET", healthy},
};

/// If `path` begins with `prefix` and a segment, removes both and returns the segment.
std::string_view take_segment(std::string_view& path, std::string_view prefix) {
  if (!path.starts_with(prefix)) return {};
  const std::string_view rest = path.substr(prefix.size());
  const std::string_view segment = rest.substr(0, rest.find('/'));
  if (!segment.empty()) path = rest.substr(segment.size());
  return segment;
}

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    unsigned char byte = 0;
    const bool escaped = text[0] == '%' && text.size() >= 3 &&
                         std::from_chars(&text[1], &text[1] + 2, byte, 16).ptr == &text[1] + 2;
    decoded += escaped ? static_cast<char>(byte) : text[0];
    text.remove_prefix(escaped ? 3 : 1);
  }
  return decoded;
}

Answer dispatch(Call call) {
  const std::string_view target = call.request.target;
  const std::string_view whole_path = target.substr(0, target.find('?'));
  std::string_view path = whole_path;
  call.model_name = percent_decoded(take_segment(path, "/v2/models/"));
  const bool of_model = !call.model_name.empty();
  if (of_model) call.model_version = take_segment(path, "/versions/");

  const Route* found = std::ranges::find_if(kRoutes, [&](const Route& route) {
    return route.of_model == of_model && route.path == path;
  });
  if (found == std::end(kRoutes)) {
    return error_response(404, fmt::format("there is no route {}", whole_path));
  }
  if (found->method != call.request.method) {
    HttpResponse response = error_response(
        405, fmt::format("{} takes {}, not {}", whole_path, found->method, call.request.method));
    response.allow = found->method;
    return response;
  }
  return found->handler(call);
}

}  // namespace

void route(const Repository& repository, HttpRequest request,
           const std::shared_ptr<HttpClient>& client) {
  Answer answer;
  try {
    answer = dispatch({.repository = repository, .request = request, .client = client});
  } catch (...) {
    answer = error_response(current_error());
  }
  if (answer) client->respond(std::move(*answer));
}

}  // namespace ingot::server
