// Reflection for model_config.proto. The generated classes have none, since that would put the
// schema into the pool that the whole process shares, where another copy of Triton's may be.
#pragma once

#include <google/protobuf/message.h>

#include <memory>

namespace ingot::server {

/// An empty ModelConfig, of a pool of our own. Thread-safe.
std::unique_ptr<google::protobuf::Message> new_reflective_config();

}  // namespace ingot::server
