#pragma once

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "cli/printable.h"

namespace ingot::cli {

using Json = nlohmann::ordered_json;

inline void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(2, ' ', false, Json::error_handler_t::replace));
}

/// The variant that runs here need not be the one that the report begins with.
inline Json report_of(std::string_view target, const Json& report) {
  if (const auto others = report.find("other_variants"); others != report.end()) {
    for (const Json& variant : *others) {
      if (variant.at("target") == target) return variant;
    }
  }
  return report;
}

}  // namespace ingot::cli
