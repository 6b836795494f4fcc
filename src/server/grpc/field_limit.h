#pragma once

#include <cstddef>

namespace google::protobuf {
class MessageLite;
namespace io {
class ZeroCopyInputStream;
}
}  // namespace google::protobuf

namespace ingot::server::rpc {

/// The most fields in a message, at any depth, besides tensors' elements. Each takes a byte at
/// least, so a message that is no larger needs no check.
constexpr std::size_t kMaxFields = 1 << 16;

/// Throws if `bytes`, which encode a message of the same type as `message`, have more. Two bytes
/// can take a hundred once they are parsed, so call it before that. Thread-safe.
void check_field_count(google::protobuf::io::ZeroCopyInputStream& bytes,
                       const google::protobuf::MessageLite& message);

}  // namespace ingot::server::rpc
