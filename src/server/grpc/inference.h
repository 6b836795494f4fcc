#pragma once

#include <memory>

#include "server/grpc/methods.h"

namespace ingot::server::rpc {

/// ModelInfer and ModelStreamInfer.
std::unique_ptr<Handler> handle_infer(const Site& site, Call& call);
std::unique_ptr<Handler> handle_stream_infer(const Site& site, Call& call);

}  // namespace ingot::server::rpc
