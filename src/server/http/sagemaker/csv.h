// Tensors as a table without a header. A row holds one row of each tensor, flat, side by side and
// in the model's order. These throw an Error for the client.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/protocol/request_builder.h"

namespace ingot::server::sagemaker {

void read_csv(std::string_view body, RequestBuilder& builder);
std::string write_csv(std::span<const ReplyOutput> outputs);

}  // namespace ingot::server::sagemaker
