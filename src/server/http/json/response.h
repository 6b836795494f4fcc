#pragma once

#include <string>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// The body of an inference response: the JSON, then the bytes of each binary tensor.
struct EncodedResponse {
  std::string json;
  std::vector<Tensor> binary;
};

/// `outputs` and `binary_outputs` follow request.outputs.
EncodedResponse encode_response(const Request& request, std::vector<Tensor> outputs,
                                const std::vector<bool>& binary_outputs);

}  // namespace ingot::server
