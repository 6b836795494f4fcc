#include "server/http/sagemaker/invocation.h"

#include <utility>

#include "core/fail.h"
#include "server/http/json/request.h"
#include "server/http/sagemaker/arrays.h"
#include "server/http/sagemaker/csv.h"
#include "server/http/sagemaker/npy.h"

namespace ingot::server::sagemaker {
namespace {

std::string_view bytes_of(const Tensor& tensor) {
  return {reinterpret_cast<const char*>(tensor.data()), tensor.byte_size()};
}

BuiltRequest decode_raw(std::string_view body, RequestBuilder builder) {
  if (looks_like_npy(body) && only_input(builder.model(), "the body").dtype != DType::kBytes) {
    fail(Code::kInvalidArgument, "the body is an NPY file: send it with 'Content-Type: {}'",
         media_type_of(Format::kNpy));
  }
  return decode_bare_tensor(std::as_bytes(std::span(body)), std::move(builder)).built;
}

/// The reply's form is the one that is most like the request.
Invocation decode(std::string_view body, BodyType type, const JsonText& json, bool binary_reply,
                  RequestBuilder builder) {
  ReplyForm reply{.format = type.format, .layout = Layout::kBare, .binary_outputs = {true}};
  if (type.format == Format::kCsv) {
    read_csv(body, builder);
  } else if (type.format == Format::kNpy) {
    read_npy(body, builder);
  } else if (type.format == Format::kJson && !is_protocol_request(json)) {
    reply.layout = read_plain_json(json, builder);
  } else if (type.json_size == 0) {
    return {decode_raw(body, std::move(builder)), reply};
  } else {
    const std::span binary = std::as_bytes(std::span(body)).subspan(type.json_size);
    auto [built, chosen] = decode_request(json, binary, std::move(builder), binary_reply);
    return {std::move(built),
            {.format = Format::kTritonBinary, .binary_outputs = std::move(chosen)}};
  }
  return {std::move(builder).finish(), reply};
}

std::string write_raw(std::span<const ReplyOutput> outputs) {
  if (outputs.empty()) return {};
  const Tensor& tensor = outputs[0].tensor;
  const bool is_one_string = tensor.dtype() == DType::kBytes && tensor.element_count() == 1;
  return std::string(is_one_string ? tensor.elements<const std::string_view>()[0]
                                   : bytes_of(packed(tensor)));
}

HttpResponse reply_of(std::string type, std::string body) {
  return {
      .text = std::move(body), .content_type = "", .headers = {{"Content-Type", std::move(type)}}};
}

HttpResponse with_size_in_type(HttpResponse response) {
  if (response.binary.empty()) return response;
  std::string type = triton_binary_type(response.text.size());
  for (const Tensor& tensor : response.binary) response.text += bytes_of(tensor);
  return reply_of(std::move(type), std::move(response.text));
}

}  // namespace

Invocation decode_invocation(const HttpRequest& request, BodyType type, const JsonText& json,
                             RequestBuilder builder) {
  const std::optional<Format> accepted = accepted_format(request, type.format);
  const bool binary_reply = accepted.value_or(Format::kJson) != Format::kJson;
  Invocation invocation = decode(request.body, type, json, binary_reply, std::move(builder));

  Format& format = invocation.reply.format;
  format = accepted.value_or(format);
  const std::size_t outputs = invocation.built.request.outputs.size();
  if (format == Format::kRaw && outputs > 1) {
    if (accepted) {
      throw MediaError(
          MediaError::kNotAcceptable,
          fmt::format("{} holds one output, but there are {}. Ask for {}", media_type_of(format),
                      outputs, media_type_of(Format::kTritonBinary)));
    }
    format = Format::kTritonBinary;
  }
  return invocation;
}

HttpResponse encode_invocation(const Request& request, const Parameters& parameters,
                               std::span<const ReplyOutput> outputs, const ReplyForm& form) {
  const std::string type(media_type_of(form.format));
  switch (form.format) {
    case Format::kCsv:
      return reply_of(type, write_csv(outputs));
    case Format::kNpy:
      return reply_of(type, write_npy(outputs));
    case Format::kRaw:
      return reply_of(type, write_raw(outputs));
    case Format::kTritonBinary:
      return with_size_in_type(encode_response(request, parameters, outputs, form.binary_outputs));
    case Format::kJson:
      break;
  }
  return form.layout ? reply_of(type, write_plain_json(outputs, *form.layout))
                     : encode_response(request, parameters, outputs, {});
}

}  // namespace ingot::server::sagemaker
