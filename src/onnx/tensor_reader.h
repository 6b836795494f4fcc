#pragma once

#include <filesystem>
#include <variant>

#include "ingot_onnx.pb.h"
#include "onnx/model.h"

namespace ingot::onnx {

/// Both take the data out of the message. `origin` is as for import_model.
std::variant<Unsupported, Tensor> take_tensor(proto::TensorProto& message,
                                              const std::filesystem::path& origin);
std::variant<Unsupported, Tensor> take_tensor(proto::SparseTensorProto& message,
                                              const std::filesystem::path& origin);

}  // namespace ingot::onnx
