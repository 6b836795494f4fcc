#include "server/http/sagemaker/endpoint.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "server/http/json/documents.h"

namespace ingot::server::sagemaker {
namespace {

/// What SageMaker's SDK calls the variant of an endpoint that has one.
constexpr std::string_view kVariant = "AllTraffic";
constexpr std::size_t kLongestAttributes = 1024;

/// `more` is further fields, each after a comma.
HttpResponse aws_error(unsigned status, const char* type, std::string_view message,
                       std::string_view more = "") {
  HttpResponse response{.status = status, .text = R"({"Message":)"};
  append_quoted(response.text, message);
  response.text.append(more) += '}';
  response.headers.emplace_back("x-amzn-ErrorType", type);
  return response;
}

HttpResponse as_aws_error(const HttpResponse& error) {
  const std::string message = message_of_error(error.text);
  if (error.status == 401 || error.status == 403) {
    return aws_error(error.status, "AccessDeniedException", message);
  }
  // SDKs try this one again.
  if (error.status == 503) return aws_error(error.status, "ServiceUnavailable", message);

  std::string original =
      fmt::format(R"(,"OriginalStatusCode":{},"OriginalMessage":)", error.status);
  append_quoted(original, error.text);
  return aws_error(424, "ModelError",
                   fmt::format("Received {} error ({}) from the model: {}",
                               error.status < 500 ? "client" : "server", error.status, message),
                   original);
}

}  // namespace

HttpHeaders echoed_headers(const HttpRequest& request) {
  const auto attributes = request.header("x-amzn-sagemaker-custom-attributes");
  if (!attributes) return {};
  if (attributes->size() > kLongestAttributes ||
      !std::ranges::all_of(*attributes, [](char c) { return c >= ' ' && c <= '~'; })) {
    fail(Code::kInvalidArgument, "custom attributes must be at most {} printable ASCII characters",
         kLongestAttributes);
  }
  return {{"X-Amzn-SageMaker-Custom-Attributes", std::string(*attributes)}};
}

void check_endpoint_headers(const HttpRequest& request) {
  constexpr std::pair<std::string_view, std::string_view> kUnsupported[] = {
      {"x-amzn-sagemaker-target-model", "TargetModel"},
      {"x-amzn-sagemaker-target-container-hostname", "TargetContainerHostname"},
      {"x-amzn-sagemaker-inference-component", "InferenceComponentName"},
      {"x-amzn-sagemaker-enable-explanations", "EnableExplanations"},
      {"x-amzn-sagemaker-session-id", "SessionId"}};
  for (const auto& [header, name] : kUnsupported) {
    if (!request.header(header)) continue;
    fail(Code::kInvalidArgument, "an endpoint here is one model, and takes no {}: leave it out",
         name);
  }
  const std::string_view variant =
      request.header("x-amzn-sagemaker-target-variant").value_or(kVariant);
  if (variant != kVariant) {
    fail(Code::kInvalidArgument, "there is no variant '{}', only '{}'", variant, kVariant);
  }
}

HttpResponse validation_error(std::string_view message) {
  return aws_error(400, "ValidationError", message);
}

HttpResponse as_endpoint_response(HttpResponse response) {
  if (response.status == 200) {
    response.headers.emplace_back("x-Amzn-Invoked-Production-Variant", kVariant);
    return response;
  }
  HttpResponse error = as_aws_error(response);
  error.headers.insert(error.headers.end(), response.headers.begin(), response.headers.end());
  return error;
}

}  // namespace ingot::server::sagemaker
