#pragma once

#include <memory>

#include "server/grpc/call.h"
#include "server/protocol/header_filter.h"
#include "server/protocol/listen_options.h"
#include "server/protocol/service.h"

namespace ingot::server::rpc {

/// What the calls to one server share. It outlives them.
struct Site {
  Service& service;
  ListenOptions options;
  bool loopback = false;
  HeaderFilter forwarded_headers;
};

/// The handler for the call's method. Throws if there is none, or the client may not call it.
std::unique_ptr<Handler> dispatch(const Site& site, Call& call);

}  // namespace ingot::server::rpc
