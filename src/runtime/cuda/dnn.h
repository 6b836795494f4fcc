// Convolutions on cuDNN.
#pragma once

#include "runtime/cuda/dnn_graph.h"

namespace ingot::runtime::cuda {

/// One stream's use of the library, which must be open. It borrows the stream and the workspace.
class Dnn {
 public:
  Dnn(Stream& stream, StreamBuffer& workspace) : stream_(stream), workspace_(workspace) {}
  Dnn(const Dnn&) = delete;
  Dnn& operator=(const Dnn&) = delete;
  ~Dnn();

  /// As in ingot_abi_gpu.
  ingot_status convolve(const ingot_abi_product& product, const ingot_abi_convolution& shape,
                        bool& fused);

 private:
  struct Plan {
    ConvolutionGraph graph;
    Descriptor config;
    Descriptor execution;
    std::int64_t workspace_bytes = 0;
    bool fused = false;
  };

  ingot_status make_plan(const ingot_abi_product& product, const ingot_abi_convolution& shape,
                         Plan& plan);
  /// Takes the first engine that `heuristic` suggests and that computes what was asked. `refusal`
  /// keeps the last error that it passes over, as the end of a message.
  ingot_status choose(const ingot_abi_product& product, const ProductKind& kind,
                      std::int64_t filters, int heuristic, Plan& plan, bool& found, Text& refusal);
  ingot_status run(const Plan& plan, const ingot_abi_product& product);

  Stream& stream_;
  StreamBuffer& workspace_;
  void* handle_ = nullptr;
  Plans<ingot_abi_convolution, Plan> plans_;
};

}  // namespace ingot::runtime::cuda
