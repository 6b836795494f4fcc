// A C++ callable as a hosted backend.
#pragma once

#include <string>

#include "embedded/embedded_server.h"
#include "ingot/server.h"

namespace ingot {

/// `owner` is only compared.
NewModel model_of_function(const std::string& name, Server::Function function,
                           const Server::BindOptions& options, const EmbeddedServer* owner);

/// What a call to `server` inherits from the function that this thread is in. Null unless that is
/// one of the server's own.
const server::Origin* origin_within(const EmbeddedServer* server);

}  // namespace ingot
