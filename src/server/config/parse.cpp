#include "server/config/parse.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>
#include <google/protobuf/util/json_util.h>
#include <re2/re2.h>

#include <algorithm>
#include <cctype>
#include <nlohmann/json.hpp>
#include <optional>

#include "core/edit_distance.h"
#include "core/fail.h"
#include "server/config/schema.h"

namespace ingot::server {
namespace {

namespace pb = google::protobuf;

using Names = std::vector<std::string>;
using Position = std::pair<int, int>;
using PositionTree = pb::TextFormat::ParseInfoTree;

/// A sentence to append to a message, or nothing if no name is near.
std::string suggest(std::string_view word, const Names& names) {
  const auto distance = [&](std::string_view name) {
    return name.ends_with(fmt::format("_{}", word)) ? 1 : edit_distance(word, name);
  };
  const auto nearest = std::ranges::min_element(names, {}, distance);
  if (nearest == names.end() || *nearest == word || distance(*nearest) > 1 + word.size() / 4) {
    return "";
  }
  return fmt::format(" Did you mean '{}'?", *nearest);
}

Names field_names(const pb::Descriptor& type) {
  Names names(type.field_count());
  for (int i = 0; i < type.field_count(); ++i) names[i] = type.field(i)->name();
  return names;
}

/// The names of the fields and enumerators in `type` and below it.
void collect_names(const pb::Descriptor& type, Names& fields, Names& enumerators) {
  for (int i = 0; i < type.field_count(); ++i) {
    const pb::FieldDescriptor& field = *type.field(i);
    fields.push_back(field.name());
    if (field.message_type() != nullptr) collect_names(*field.message_type(), fields, enumerators);
    for (int j = 0; field.enum_type() != nullptr && j < field.enum_type()->value_count(); ++j) {
      enumerators.push_back(field.enum_type()->value(j)->name());
    }
  }
}

/// The word that one of protobuf's messages objects to, if any, and a suggestion for it.
std::pair<std::string, std::string> diagnose(const std::string& message,
                                             const pb::Descriptor& root) {
  Names fields;
  Names enumerators;
  collect_names(root, fields, enumerators);
  std::string type;
  std::string word;
  if (RE2::PartialMatch(message, R"re(type "([\w.]+)" has no field named "(\w+)")re", &type,
                        &word)) {
    const pb::Descriptor* holder = root.file()->pool()->FindMessageTypeByName(type);
    return {word, suggest(word, holder != nullptr ? field_names(*holder) : fields)};
  }
  if (RE2::PartialMatch(message, R"((\w+): Cannot find field)", &word)) {
    return {word, suggest(word, fields)};
  }
  if (RE2::PartialMatch(message, R"re((?:enumeration value of|invalid value) "(\w+)")re", &word)) {
    return {word, suggest(word, enumerators)};
  }
  // A field that is given twice, or beside one that excludes it.
  RE2::PartialMatch(message, R"re([Ff]ield "(\w+)" is specified)re", &word);
  return {word, ""};
}

/// The parser objects to a word only at the token after it, which may be lines further on.
Position last_use_before(Position position, std::string_view word, std::string_view text) {
  std::size_t line_start = 0;
  for (int line = 1; line < position.first; ++line) line_start = text.find('\n', line_start) + 1;
  const std::size_t found = text.substr(0, line_start + position.second - 1).rfind(word);
  if (word.empty() || found == std::string_view::npos) return position;
  const std::string_view before = text.substr(0, found);
  return {1 + std::ranges::count(before, '\n'), found - (before.rfind('\n') + 1) + 1};
}

struct FirstError final : pb::io::ErrorCollector {
  void AddError(int line, int column, const std::string& text) override {
    if (!message.empty()) return;
    position = {std::max(line, 0) + 1, column + 1};
    message = text;
  }

  Position position;
  std::string message;
};

std::optional<Position> position_of(const pb::FieldDescriptor& field, const PositionTree* tree) {
  if (tree == nullptr) return {};
  const auto location = tree->GetLocation(&field, field.is_repeated() ? 0 : -1);
  if (location.line < 0) return {};
  return Position(location.line + 1, location.column + 1);
}

std::string key_of(const pb::Message& entry) {
  const pb::FieldDescriptor* key = entry.GetDescriptor()->map_key();
  return key->cpp_type() == pb::FieldDescriptor::CPPTYPE_STRING
             ? entry.GetReflection()->GetString(entry, key)
             : std::to_string(entry.GetReflection()->GetUInt64(entry, key));
}

/// Notes the fields of `message` in `source`, and returns where the first of them is. `path` and
/// `name` are the message's own, with and without brackets, and end in a dot unless empty.
std::optional<Position> survey(const pb::Message& message, const PositionTree* tree,
                               const std::string& path, const std::string& name,
                               ConfigSource& source) {
  const pb::Reflection& reflection = *message.GetReflection();
  std::optional<Position> first;
  for (int i = 0; i < message.GetDescriptor()->field_count(); ++i) {
    const pb::FieldDescriptor* field = message.GetDescriptor()->field(i);
    const std::string field_path = path + field->name();
    const std::string field_name = name + field->name();
    const int count = field->is_repeated() ? reflection.FieldSize(message, field)
                                           : static_cast<int>(reflection.HasField(message, field));
    if (count > 0 && std::ranges::count(source.fields_set, field_name) == 0) {
      source.fields_set.push_back(field_name);
    }
    if (const auto position = position_of(*field, tree)) {
      source.positions.emplace(field_path, *position);
      if (count > 0) source.positions.emplace(field_name, *position);
      first = std::min(first.value_or(*position), *position);
    }
    if (field->message_type() == nullptr) continue;
    for (int j = 0; j < count; ++j) {
      const bool repeated = field->is_repeated();
      const pb::Message& child = repeated ? reflection.GetRepeatedMessage(message, field, j)
                                          : reflection.GetMessage(message, field);
      const std::string child_path =
          repeated ? element_of(field_path, field->is_map() ? key_of(child) : std::to_string(j))
                   : field_path;
      const PositionTree* branch =
          tree != nullptr ? tree->GetTreeForNested(field, repeated ? j : -1) : nullptr;
      // The parser keeps one position for a whole list.
      if (const auto start = survey(child, branch, child_path + ".", field_name + ".", source)) {
        source.positions.emplace(child_path, *start);
      }
    }
  }
  return first;
}

Config to_config(const pb::Message& message, const PositionTree* tree, std::string source_name) {
  ConfigSource source{.name = std::move(source_name)};
  survey(message, tree, "", "", source);
  const pb::LogSilencer silencer;
  inference::ModelConfig typed;
  if (!typed.ParseFromString(message.SerializeAsString())) {
    fail(Code::kInvalidArgument, "{}: a string is not UTF-8. Save the file in that encoding",
         source.name);
  }
  return {std::move(typed), std::move(source)};
}

}  // namespace

Config parse_config_text(const std::string& text, std::string source_name) {
  const auto message = new_reflective_config();
  FirstError error;
  PositionTree tree;
  pb::TextFormat::Parser parser;
  parser.RecordErrorsTo(&error);
  parser.WriteLocationsTo(&tree);
  if (!parser.ParseFromString(text, message.get())) {
    const auto [word, suggestion] = diagnose(error.message, *message->GetDescriptor());
    const auto [line, column] = last_use_before(error.position, word, text);
    fail(Code::kInvalidArgument, "{}:{}:{}: {}{}", source_name, line, column, error.message,
         suggestion);
  }
  return to_config(*message, &tree, std::move(source_name));
}

Config parse_config_json(const std::string& json, std::string source_name) {
  const auto message = new_reflective_config();
  if (const auto status = pb::util::JsonStringToMessage(json, message.get()); !status.ok()) {
    const std::string reason(status.message());
    fail(Code::kInvalidArgument, "{}: {}{}", source_name, reason,
         diagnose(reason, *message->GetDescriptor()).second);
  }
  return to_config(*message, nullptr, std::move(source_name));
}

bool states_batch_size(const std::string& json) {
  const auto members = nlohmann::json::parse(json, nullptr, /*allow_exceptions=*/false);
  return members.contains("max_batch_size") || members.contains("maxBatchSize");
}

}  // namespace ingot::server
