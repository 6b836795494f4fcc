// The flags of tritonserver that hold a setting: [GROUP,]KEY=VALUE. Each function applies one
// that Ingot acts on, notes any other in ServeCall::ignored, and throws an Error for a malformed
// one.
#pragma once

#include <string_view>

#include "cli/serve/flags.h"

namespace ingot::cli {

void apply_backend_config(std::string_view text, ServeCall& call);
void apply_cache_config(std::string_view text, ServeCall& call);
void apply_trace_config(std::string_view text, ServeCall& call);
/// After the last of them: tracing that was meant for OpenTelemetry stays off, and needs no file.
void settle_trace_config(ServeCall& call);

}  // namespace ingot::cli
