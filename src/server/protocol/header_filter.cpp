#include "server/protocol/header_filter.h"

#include <re2/re2.h>

#include <boost/algorithm/string/predicate.hpp>

#include "core/fail.h"

namespace ingot::server {

HeaderFilter::HeaderFilter(const std::string& pattern) {
  if (pattern.empty()) return;
  RE2::Options options;
  options.set_case_sensitive(false);
  options.set_log_errors(false);
  pattern_ = std::make_shared<const RE2>(pattern, options);
  if (!pattern_->ok()) {
    fail(Code::kInvalidArgument, "the header forward pattern '{}' is no regular expression: {}",
         pattern, pattern_->error());
  }
}

bool HeaderFilter::passes(std::string_view name) const {
  return pattern_ && RE2::PartialMatch({name.data(), name.size()}, *pattern_) &&
         !boost::iequals(name, "authorization");
}

}  // namespace ingot::server
