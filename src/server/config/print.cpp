#include "server/config/print.h"

#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "core/fail.h"
#include "server/config/parse.h"
#include "server/config/schema.h"
#include "server/config/text.h"

namespace ingot::server {
namespace {

namespace pb = google::protobuf;

using Field = pb::FieldDescriptor;
using Json = nlohmann::ordered_json;

Json to_json(const pb::Message& message);

/// In protobuf's spelling where JSON has no number, so that the result can be loaded again.
Json real_of(double real) {
  if (std::isnan(real)) return "NaN";
  if (std::isinf(real)) return real > 0 ? "Infinity" : "-Infinity";
  return real;
}

/// A configuration may give a number that the schema has no name for.
Json enumerator_of(const Field* field, int number) {
  const pb::EnumValueDescriptor* known = field->enum_type()->FindValueByNumber(number);
  return known != nullptr ? Json(known->name()) : Json(number);
}

/// `index` matters only if the field is repeated.
Json value_of(const pb::Message& message, const Field* field, int index = 0) {
  using R = pb::Reflection;
  const R& reflection = *message.GetReflection();
  const auto get = [&](auto one, auto one_of_many) {
    return field->is_repeated() ? (reflection.*one_of_many)(message, field, index)
                                : (reflection.*one)(message, field);
  };
  switch (field->cpp_type()) {
    case Field::CPPTYPE_BOOL:
      return get(&R::GetBool, &R::GetRepeatedBool);
    case Field::CPPTYPE_INT32:
      return get(&R::GetInt32, &R::GetRepeatedInt32);
    case Field::CPPTYPE_INT64:
      return get(&R::GetInt64, &R::GetRepeatedInt64);
    case Field::CPPTYPE_UINT32:
      return get(&R::GetUInt32, &R::GetRepeatedUInt32);
    case Field::CPPTYPE_UINT64:
      return get(&R::GetUInt64, &R::GetRepeatedUInt64);
    case Field::CPPTYPE_FLOAT:
      return real_of(get(&R::GetFloat, &R::GetRepeatedFloat));
    case Field::CPPTYPE_DOUBLE:
      return real_of(get(&R::GetDouble, &R::GetRepeatedDouble));
    case Field::CPPTYPE_STRING:
      return get(&R::GetString, &R::GetRepeatedString);
    case Field::CPPTYPE_ENUM:
      return enumerator_of(field, get(&R::GetEnumValue, &R::GetRepeatedEnumValue));
    case Field::CPPTYPE_MESSAGE:
      break;
  }
  return to_json(field->is_repeated() ? reflection.GetRepeatedMessage(message, field, index)
                                      : reflection.GetMessage(message, field));
}

Json map_of(const pb::Message& message, const Field* field) {
  std::map<std::string, Json> sorted;
  for (int i = 0; i < message.GetReflection()->FieldSize(message, field); ++i) {
    Json entry = value_of(message, field, i);
    const Json key = entry["key"];
    sorted[key.is_string() ? key.get<std::string>() : key.dump()] = std::move(entry["value"]);
  }
  return sorted;
}

Json to_json(const pb::Message& message) {
  const pb::Reflection& reflection = *message.GetReflection();
  Json object = Json::object();
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const Field* field = message.GetDescriptor()->field(i);
    if (field->is_map()) {
      object[field->name()] = map_of(message, field);
    } else if (field->is_repeated()) {
      Json& list = object[field->name()] = Json::array();
      for (int j = 0; j < reflection.FieldSize(message, field); ++j) {
        list.push_back(value_of(message, field, j));
      }
    } else if (!field->has_presence() || reflection.HasField(message, field)) {
      object[field->name()] = value_of(message, field);
    }
  }
  return object;
}

}  // namespace

std::string serialise(const inference::ModelConfig& config) {
  const pb::LogSilencer silencer;
  std::string serialised = config.SerializeAsString();
  if (!inference::ModelConfig().ParseFromString(serialised)) {
    fail(Code::kInvalidArgument, "the name of the model or of a tensor is not UTF-8: rename it");
  }
  return serialised;
}

std::string config_to_json(const std::string& serialised) {
  const auto message = new_reflective_config();
  message->ParseFromString(serialised);
  return to_json(*message).dump();
}

std::string config_to_text(const std::string& json) {
  const auto message = new_reflective_config();
  message->ParseFromString(serialise(*parse_config_json(json, "the configuration")));
  pb::TextFormat::Printer printer;
  printer.SetUseShortRepeatedPrimitives(true);
  printer.SetUseUtf8StringEscaping(true);
  std::string text;
  printer.PrintToString(*message, &text);
  return text;
}

}  // namespace ingot::server
