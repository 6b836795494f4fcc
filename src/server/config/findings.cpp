#include "server/config/findings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/utf8.h"

namespace ingot::server {
namespace {

/// Before an output's name. The value is a JSON array.
constexpr const char* kLabels = "ingot.labels.";
constexpr const char* kDeterministic = "ingot.deterministic";
constexpr const char* kFallback = "ingot.fallback";

void note(Config& config, const std::string& key, std::string_view value) {
  (*config.edit().mutable_parameters())[key].set_string_value(as_utf8(value));
}

}  // namespace

void clear_findings(Config& config) {
  auto& parameters = *config.edit().mutable_parameters();
  for (auto next = parameters.begin(); next != parameters.end();) {
    next = is_finding(next->first) ? parameters.erase(next) : std::next(next);
  }
}

bool is_finding(std::string_view parameter) {
  return parameter.starts_with(kLabels) || parameter == kDeterministic || parameter == kFallback;
}

void note_labels(Config& config, const std::string& output, const Labels& labels) {
  const auto list = std::visit([](const auto& all) { return nlohmann::json(all); }, labels);
  note(config, kLabels + output,
       list.dump(-1, ' ', /*ensure_ascii=*/false, nlohmann::json::error_handler_t::replace));
}

void copy_labels(const inference::ModelConfig& from, Config& config) {
  for (const inference::ModelOutput& output : config->output()) {
    const auto found = from.parameters().find(kLabels + output.name());
    if (found != from.parameters().end()) note(config, found->first, found->second.string_value());
  }
}

std::vector<std::string> noted_labels(const Config& config, const std::string& output) {
  const auto found = config->parameters().find(kLabels + output);
  if (found == config->parameters().end()) return {};
  const auto list = nlohmann::json::parse(found->second.string_value());
  std::vector<std::string> texts(list.size());
  std::ranges::transform(list, texts.begin(), [](const nlohmann::json& label) {
    return label.is_string() ? label.get<std::string>() : label.dump();
  });
  return texts;
}

void note_random(Config& config) { note(config, kDeterministic, "false"); }

bool is_random(const inference::ModelConfig& config) {
  return config.parameters().contains(kDeterministic);
}

void note_fallback(Config& config, std::string_view how) { note(config, kFallback, how); }

bool is_fallback(const inference::ModelConfig& config) {
  return config.parameters().contains(kFallback);
}

}  // namespace ingot::server
