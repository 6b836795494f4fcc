// Bodies as numpy.save writes them. These throw an Error for the client.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/protocol/request_builder.h"

namespace ingot::server::sagemaker {

bool looks_like_npy(std::string_view body);

/// Gives the model's only input the array, in the input's dtype.
void read_npy(std::string_view body, RequestBuilder& builder);

/// One output is an array. Several are the fields of one record, under their names.
std::string write_npy(std::span<const ReplyOutput> outputs);

}  // namespace ingot::server::sagemaker
