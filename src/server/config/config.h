#pragma once

#include <fmt/format.h>

#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "ingot/error.h"
#include "model_config.pb.h"

namespace ingot::server {

/// Where a configuration came from, and what its author wrote where.
struct ConfigSource {
  /// The file's path, or words that stand for it.
  std::string name;
  /// Line and column, from 1. A field goes by its path, as in "input[1].dims" or "parameters[key]",
  /// and by that without the brackets for its first use. Empty unless the source is protobuf text.
  std::map<std::string, std::pair<int, int>, std::less<>> positions;
  /// The fields that differ from their defaults, without brackets, each after its parent.
  std::vector<std::string> fields_set;
};

/// A model's configuration, which can blame the line of a field. Use it and its copies from one
/// thread. A message goes on from the field's path, as in "input[0].dims" + "is missing".
class Config {
 public:
  Config(inference::ModelConfig message, ConfigSource source)
      : message_(std::move(message)), source_(std::move(source)) {}

  const inference::ModelConfig& operator*() const { return message_; }
  const inference::ModelConfig* operator->() const { return &message_; }
  inference::ModelConfig& edit() { return message_; }
  [[nodiscard]] const ConfigSource& source() const { return source_; }

  template <typename... Args>
  [[noreturn]] void fail(std::string_view field, fmt::format_string<Args...> format,
                         Args&&... args) const {
    throw Error(Code::kInvalidArgument,
                about(field, fmt::format(format, std::forward<Args>(args)...)));
  }

  /// For what Triton can do and Ingot cannot.
  [[noreturn]] void refuse(std::string_view field, std::string_view reason) const;

  /// Logs nothing that this or a copy has logged before.
  void warn(std::string_view field, std::string_view message) const;
  /// A copy that logs nothing, for a look ahead of the load.
  [[nodiscard]] Config silent() const;
  [[nodiscard]] bool is_silent() const { return warnings_ == nullptr; }

 private:
  [[nodiscard]] std::string about(std::string_view field, std::string_view message) const;

  inference::ModelConfig message_;
  ConfigSource source_;
  std::shared_ptr<std::set<std::string>> warnings_ = std::make_shared<std::set<std::string>>();
};

/// Such as "input[1]" or "parameters[key]".
std::string element_of(std::string_view field, const auto& index) {
  return fmt::format("{}[{}]", field, index);
}

}  // namespace ingot::server
