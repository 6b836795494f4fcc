#pragma once

#include <filesystem>

#include "ingot_onnx.pb.h"
#include "onnx/model.h"

namespace ingot::onnx {

/// Both take the data out of the message. `origin` is as for import_model.
StoredTensor take_tensor(proto::TensorProto& message, const std::filesystem::path& origin);
StoredTensor take_tensor(proto::SparseTensorProto& message, const std::filesystem::path& origin);

}  // namespace ingot::onnx
