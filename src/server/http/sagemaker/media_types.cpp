#include "server/http/sagemaker/media_types.h"

#include <algorithm>
#include <array>
#include <boost/algorithm/string/case_conv.hpp>
#include <charconv>
#include <map>
#include <tuple>
#include <vector>

#include "core/fail.h"
#include "core/parse_whole.h"

namespace ingot::server::sagemaker {
namespace {

/// In the order of Format.
constexpr std::array<std::string_view, 5> kTypes = {
    "application/json", "text/csv", "application/x-npy",
    "application/vnd.sagemaker-triton.binary+json", "application/octet-stream"};
constexpr const char* kJsonSize = "json-header-size";

/// In lower case.
struct MediaType {
  std::string name;
  std::map<std::string, std::string> parameters;
};

/// Removes all up to the next `separator` and that too, and returns it without spaces and quotes.
std::string_view take_until(std::string_view& text, char separator) {
  constexpr std::string_view kPadding = " \t\"";
  std::string_view item = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  item.remove_prefix(std::min(item.find_first_not_of(kPadding), item.size()));
  return item.substr(0, item.find_last_not_of(kPadding) + 1);
}

MediaType parse_media_type(std::string_view text) {
  const std::string lower = boost::to_lower_copy(std::string(text), std::locale::classic());
  std::string_view rest = lower;
  MediaType type{.name = std::string(take_until(rest, ';'))};
  while (!rest.empty()) {
    std::string_view parameter = take_until(rest, ';');
    const std::string_view key = take_until(parameter, '=');
    type.parameters.emplace(key, take_until(parameter, ';'));
  }
  return type;
}

std::size_t json_size_of(MediaType& type, const HttpRequest& request) {
  const std::string& text = type.parameters[kJsonSize];
  if (text.empty() && request.json_size) return *request.json_size;
  std::size_t size = 0;
  if (!parse_whole(text, size)) {
    fail(Code::kInvalidArgument,
         "the Content-Type must end in ';{}=N', where N is the size of the JSON in bytes; got '{}'",
         kJsonSize, text);
  }
  if (request.json_size.value_or(size) != size) {
    fail(Code::kInvalidArgument, "{} is {}, but Inference-Header-Content-Length is {}", kJsonSize,
         size, *request.json_size);
  }
  return size;
}

/// What Accept says of one type. Of its items that fit, the most exact counts.
struct Preference {
  enum Fit : std::uint8_t { kNone, kAnyType, kAnySubtype, kExact };

  float weight = 0;
  Fit fit = kNone;
  std::size_t position = 0;
};

Preference preference_for(std::string_view type, const std::vector<MediaType>& accepted) {
  const std::string family = std::string(type.substr(0, type.find('/'))) + "/*";
  Preference found;
  for (std::size_t i = 0; i < accepted.size(); ++i) {
    const auto& [name, parameters] = accepted[i];
    const Preference::Fit fit = name == type     ? Preference::kExact
                                : name == family ? Preference::kAnySubtype
                                : name == "*/*"  ? Preference::kAnyType
                                                 : Preference::kNone;
    if (fit <= found.fit) continue;
    found = {.weight = 1, .fit = fit, .position = i};
    if (const auto q = parameters.find("q"); q != parameters.end()) {
      std::from_chars(q->second.data(), q->second.data() + q->second.size(), found.weight);
    }
  }
  return found;
}

}  // namespace

std::string_view media_type_of(Format format) { return kTypes[static_cast<std::size_t>(format)]; }

std::string triton_binary_type(std::size_t json_size) {
  return fmt::format("{};{}={}", media_type_of(Format::kTritonBinary), kJsonSize, json_size);
}

BodyType body_type_of(const HttpRequest& request) {
  MediaType type = parse_media_type(request.header("content-type").value_or(""));
  // The second is what curl and urllib send unasked.
  const bool unnamed = type.name.empty() || type.name == "application/x-www-form-urlencoded";
  const auto found = unnamed ? kTypes.begin() : std::ranges::find(kTypes, type.name);
  if (found == kTypes.end()) {
    throw MediaError(MediaError::kUnsupportedType,
                     fmt::format("the Content-Type '{}' is not supported. Send one of {}",
                                 type.name, fmt::join(kTypes, ", ")));
  }
  const auto format = static_cast<Format>(found - kTypes.begin());
  // A header of numbers, or one over strings, would pass for a row.
  if (format == Format::kCsv && type.parameters["header"] == "present") {
    throw MediaError(MediaError::kUnsupportedType,
                     "the Content-Type says 'header=present'. Send the CSV's rows without one");
  }
  // With Inference-Header-Content-Length, it is a body that was made for the infer route.
  if (format != Format::kTritonBinary && !request.json_size) {
    return {format, format == Format::kJson ? request.body.size() : 0};
  }
  const std::size_t json_size = json_size_of(type, request);
  if (json_size > request.body.size()) {
    fail(Code::kInvalidArgument, "the JSON is said to have {} bytes, but the body has {}",
         json_size, request.body.size());
  }
  return {Format::kTritonBinary, json_size};
}

std::optional<Format> accepted_format(const HttpRequest& request, Format own) {
  std::vector<MediaType> accepted;
  for (const auto& [name, value] : request.headers) {
    for (std::string_view rest = value; name == "accept" && !rest.empty();) {
      const std::string_view item = take_until(rest, ',');
      if (!item.empty()) accepted.push_back(parse_media_type(item));
    }
  }
  if (accepted.empty()) return {};

  const auto rank = [&](const std::string_view& type) {
    const auto [weight, fit, position] = preference_for(type, accepted);
    return std::tuple(weight, fit, type == media_type_of(own), accepted.size() - position);
  };
  const auto best = std::ranges::max_element(kTypes, {}, rank);
  const Preference preference = preference_for(*best, accepted);
  if (!(preference.weight > 0)) {
    throw MediaError(MediaError::kNotAcceptable,
                     fmt::format("no type in 'Accept: {}' is supported. Ask for one of {}",
                                 request.header("accept").value_or(""), fmt::join(kTypes, ", ")));
  }
  const auto format = static_cast<Format>(best - kTypes.begin());
  if (format == own && preference.fit != Preference::kExact) return {};
  return format;
}

}  // namespace ingot::server::sagemaker
