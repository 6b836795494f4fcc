#include "ingot/data_flow.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.h"
#include "ingot/abi.h"

namespace ingot {
namespace {

/// By Anchor::Type.
constexpr std::array<std::string_view, 3> kTypeNames = {"all", "final", "sum"};

Anchor::Type parse_type(std::string_view text) {
  const auto lower = [](char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; };
  for (std::size_t type = 0; type < kTypeNames.size(); ++type) {
    if (std::ranges::equal(text, kTypeNames[type], {}, lower)) {
      return static_cast<Anchor::Type>(type);
    }
  }
  fail(Code::kInvalidArgument, "anchor type: expected '{}' or EveryN(n), got '{}'",
       fmt::join(kTypeNames, "', '"), text);
}

}  // namespace

EveryN::EveryN(std::int64_t n) : n_(n) {
  if (n < 1) fail(Code::kInvalidArgument, "EveryN: expected a positive number, got {}", n);
}

Anchor::Anchor(std::string_view type) : type_(parse_type(type)) {}

DataFlow::DataFlow(std::int64_t batches_per_step, std::map<std::string, Anchor> anchors)
    : batches_per_step_(batches_per_step), anchors_(std::move(anchors)) {
  if (batches_per_step < 1 || batches_per_step > INGOT_MAX_EXTENT) {
    fail(Code::kInvalidArgument, "batches_per_step: expected a number from 1 to 2^40, got {}",
         batches_per_step);
  }
  for (const auto& [name, anchor] : anchors_) {
    if (batches_per_step % anchor.period(batches_per_step) != 0) {
      fail(Code::kInvalidArgument,
           "anchor '{}': expected an N that divides batches_per_step, which is {}, got {}", name,
           batches_per_step, to_string(anchor));
    }
  }
}

std::string to_string(const Anchor& anchor) {
  if (anchor.type() == Anchor::Type::kEveryN) return fmt::format("EveryN({})", anchor.period(1));
  return std::string(kTypeNames[static_cast<std::size_t>(anchor.type())]);
}

std::string to_string(const DataFlow& flow) {
  std::vector<std::string> anchors;
  for (const auto& [name, anchor] : flow.anchors()) {
    anchors.push_back(fmt::format("'{}': {}", name, to_string(anchor)));
  }
  return fmt::format("batches_per_step={}, anchors={{{}}}", flow.batches_per_step(),
                     fmt::join(anchors, ", "));
}

}  // namespace ingot
