#include "core/switches.h"

#include <strings.h>

#include "core/fail.h"

namespace ingot {
namespace {

bool parse_switch(const std::string& key, const std::string& value) {
  if (strcasecmp(value.c_str(), "true") == 0 || value == "1") return true;
  if (strcasecmp(value.c_str(), "false") == 0 || value == "0") return false;
  fail(Code::kInvalidArgument, "the option '{}' must be true or false, but is '{}'", key, value);
}

}  // namespace

Switches parse_switches(const std::map<std::string, std::string>& options) {
  Switches switches;
  for (const auto& [key, value] : options) {
    if (key == "fuse") {
      switches.fuse = parse_switch(key, value);
    } else if (key == "one_batch_axis") {
      switches.one_batch_axis = parse_switch(key, value);
    } else {
      fail(Code::kInvalidArgument, "unknown option '{}'; the options are: fuse, one_batch_axis",
           key);
    }
  }
  return switches;
}

}  // namespace ingot
