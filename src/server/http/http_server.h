#pragma once

#include <memory>
#include <string_view>

#include "server/http/message.h"
#include "server/protocol/byte_budget.h"
#include "server/protocol/front_end.h"
#include "server/protocol/listen_options.h"

namespace ingot::server {

/// HTTP/1.1, with TLS and compression, in front of `handler`. It is called on `threads` threads at
/// once. Bodies are charged to `budget`, which must outlive the result. The error for a busy
/// port names `port_flag`. Without `wants_body`, every body is kept.
std::unique_ptr<FrontEnd> make_http_server(const ListenOptions& options, HttpHandler handler,
                                           ByteBudget& budget, int threads,
                                           std::string_view port_flag = "--http-port",
                                           BodyFilter wants_body = nullptr);

}  // namespace ingot::server
