// The media types of /invocations. Their names ignore case and parameters.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace ingot::server::sagemaker {

enum class Format : std::uint8_t {
  kJson,
  kCsv,
  kNpy,
  /// The infer route's JSON, and then the bytes of tensors.
  kTritonBinary,
  /// The bytes of one tensor.
  kRaw,
};

std::string_view media_type_of(Format format);
/// Of a Format::kTritonBinary body that begins with so much JSON.
std::string triton_binary_type(std::size_t json_size);

/// An error whose HTTP status no Code stands for.
struct MediaError : std::runtime_error {
  static constexpr unsigned kNotAcceptable = 406;
  static constexpr unsigned kUnsupportedType = 415;

  MediaError(unsigned code, const std::string& message) : runtime_error(message), status(code) {}

  unsigned status;
};

struct BodyType {
  Format format;
  /// How much of the body is JSON.
  std::size_t json_size = 0;
};

/// By the request's Content-Type. Throws.
BodyType body_type_of(const HttpRequest& request);

/// The format that the request's Accept names, with `own` preferred among equals. Nothing if it
/// leaves the choice to the server. Throws if it allows none.
std::optional<Format> accepted_format(const HttpRequest& request, Format own);

}  // namespace ingot::server::sagemaker
