#pragma once

#include <memory>

#include "ingot/tensor.h"
#include "runtime/tool/npy.h"

namespace ingot::cli {

inline Tensor to_tensor(runtime::NpyArray array) {
  const auto owner = std::make_shared<runtime::NpyArray>(std::move(array));
  return {static_cast<DType>(owner->dtype), Shape(owner->dims, owner->dims + owner->rank),
          owner->data.data(), owner};
}

}  // namespace ingot::cli
