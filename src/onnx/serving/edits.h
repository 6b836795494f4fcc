// Changes to an ONNX message that make a trained model ready to serve.
#pragma once

#include "ingot_onnx.pb.h"

namespace ingot::onnx {

/// Has every BatchNormalization use its running statistics, and every Dropout drop nothing.
void set_inference_mode(proto::ModelProto& model);

/// Removes the nodes, initializers and inputs that the graph's outputs do not need.
void remove_unneeded(proto::GraphProto& graph);

/// Calls `visit` for each graph that is an attribute of `node`.
void for_each_subgraph(proto::NodeProto& node, const auto& visit) {
  for (proto::AttributeProto& attribute : *node.mutable_attribute()) {
    if (attribute.has_g()) visit(*attribute.mutable_g());
  }
}

/// Keeps the others in order.
template <typename Message>
void erase_if(google::protobuf::RepeatedPtrField<Message>& messages, const auto& is_unwanted) {
  int kept = 0;
  for (int i = 0; i < messages.size(); ++i) {
    if (!is_unwanted(messages[i])) messages.SwapElements(i, kept++);
  }
  messages.DeleteSubrange(kept, messages.size() - kept);
}

}  // namespace ingot::onnx
