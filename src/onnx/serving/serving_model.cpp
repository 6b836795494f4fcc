#include "onnx/serving/serving_model.h"

#include <array>
#include <climits>
#include <fstream>

#include "core/fail.h"
#include "onnx/narrow_type.h"
#include "onnx/reader.h"
#include "onnx/serving/edits.h"
#include "onnx/serving/outputs.h"
#include "onnx/tensor_reader.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;
using Tensors = std::vector<proto::TensorProto*>;

/// Smaller tensors may be shapes or axes, which tools read only from the model's own file.
constexpr std::size_t kSmallestExternal = 1024;
/// A page, so that a runtime can map each tensor.
constexpr std::size_t kAlignment = 4096;
/// Generous for the tags and lengths that a tensor's data adds.
constexpr std::size_t kFraming = 256;

void collect(proto::GraphProto& graph, Tensors& tensors);

void collect(proto::SparseTensorProto& sparse, Tensors& tensors) {
  if (sparse.has_values()) tensors.push_back(sparse.mutable_values());
  if (sparse.has_indices()) tensors.push_back(sparse.mutable_indices());
}

void collect(proto::AttributeProto& attribute, Tensors& tensors) {
  if (attribute.has_t()) tensors.push_back(attribute.mutable_t());
  if (attribute.has_sparse_tensor()) collect(*attribute.mutable_sparse_tensor(), tensors);
  if (attribute.has_g()) collect(*attribute.mutable_g(), tensors);
}

void collect(proto::NodeProto& node, Tensors& tensors) {
  for (auto& attribute : *node.mutable_attribute()) collect(attribute, tensors);
}

void collect(proto::GraphProto& graph, Tensors& tensors) {
  for (auto& tensor : *graph.mutable_initializer()) tensors.push_back(&tensor);
  for (auto& sparse : *graph.mutable_sparse_initializer()) collect(sparse, tensors);
  for (auto& node : *graph.mutable_node()) collect(node, tensors);
}

Tensors tensors_of(proto::ModelProto& model) {
  Tensors tensors;
  collect(*model.mutable_graph(), tensors);
  for (proto::FunctionProto& function : *model.mutable_functions()) {
    for (auto& node : *function.mutable_node()) collect(node, tensors);
    for (auto& attribute : *function.mutable_attribute_proto()) collect(attribute, tensors);
  }
  return tensors;
}

/// Of its raw data.
std::size_t stored_size(const proto::TensorProto& tensor) {
  const Shape shape(tensor.dims().begin(), tensor.dims().end());
  if (const NarrowType* narrow = find_narrow_type(tensor.data_type())) {
    return (byte_size(DType::kUInt8, shape) * narrow->bits + 7) / 8;
  }
  const std::optional<DType> dtype = dtype_from_number(tensor.data_type());
  if (!dtype || dtype == DType::kBytes) {
    fail(Code::kUnsupported, "tensor '{}' cannot be saved: it is external data of type {}",
         tensor.name(), element_type_name(tensor.data_type()));
  }
  return byte_size(*dtype, shape);
}

/// The reader would unpack a narrow type, so this asks it for plain bytes.
Tensor read_external(proto::TensorProto tensor, const fs::path& origin) {
  const std::size_t size = stored_size(tensor);
  tensor.set_data_type(proto::TensorProto::UINT8);
  tensor.clear_dims();
  tensor.add_dims(static_cast<std::int64_t>(size));
  return std::get<Tensor>(take_tensor(tensor, origin));
}

void clear_data(proto::TensorProto& tensor) {
  tensor.clear_raw_data();
  tensor.clear_float_data();
  tensor.clear_double_data();
  tensor.clear_external_data();
  tensor.clear_data_location();
}

void add_entry(proto::TensorProto& tensor, const char* key, const std::string& value) {
  proto::StringStringEntryProto& entry = *tensor.add_external_data();
  entry.set_key(key);
  entry.set_value(value);
}

/// Training fills a sparse weight in. The dense one that replaces it has no data yet.
void make_dense(proto::GraphProto& graph, const std::map<std::string, Tensor>& weights) {
  erase_if(*graph.mutable_sparse_initializer(), [&](const proto::SparseTensorProto& sparse) {
    if (!weights.contains(sparse.values().name())) return false;
    proto::TensorProto& dense = *graph.add_initializer();
    dense.set_name(sparse.values().name());
    dense.set_data_type(sparse.values().data_type());
    *dense.mutable_dims() = sparse.dims();
    return true;
  });
}

}  // namespace

struct ServingModel::Pending {
  /// Leaves `tensor` saying nothing of where its data is.
  [[nodiscard]] Tensor take(const fs::path& origin) const {
    Tensor data = value ? *value : read_external(*tensor, origin);
    clear_data(*tensor);
    return data;
  }

  proto::TensorProto* tensor;
  std::optional<Tensor> value;  ///< Otherwise it is the original's external data.
};

ServingModel::ServingModel(const fs::path& model, fs::path origin, const ServingRequest& request)
    : origin_(std::move(origin)), message_(std::make_unique<proto::ModelProto>()) {
  if (std::ifstream file(model, std::ios::binary); !message_->ParseFromIstream(&file)) {
    fail(Code::kInternal, "the model's copy in memory cannot be read");
  }
  proto::GraphProto& graph = *message_->mutable_graph();
  message_->clear_training_info();
  make_dense(graph, request.weights);
  set_outputs(graph, request, model, origin_);
  set_inference_mode(*message_);
  remove_unneeded(graph);

  for (proto::TensorProto& tensor : *graph.mutable_initializer()) {
    if (!request.weights.contains(tensor.name())) continue;
    clear_data(tensor);
    pending_.push_back({&tensor, request.weights.at(tensor.name())});
  }
  for (proto::TensorProto* tensor : tensors_of(*message_)) {
    if (tensor->data_location() == proto::TensorProto::EXTERNAL) pending_.push_back({tensor, {}});
  }
}

ServingModel::~ServingModel() = default;

bool ServingModel::fits_one_file() const {
  std::size_t size = message_->ByteSizeLong();
  for (const Pending& each : pending_) size += stored_size(*each.tensor) + kFraming;
  return size < INT_MAX;
}

std::string ServingModel::serialize() && { return std::move(*this).serialize("", nullptr); }

std::string ServingModel::serialize(const std::string& location, const Append& append) && {
  static constexpr std::array<std::byte, kAlignment> kPadding{};
  std::size_t offset = 0;
  for (const Pending& each : pending_) {
    const Tensor data = each.take(origin_);
    if (!append || data.byte_size() < kSmallestExternal) {
      each.tensor->set_raw_data(reinterpret_cast<const char*>(data.data()), data.byte_size());
      continue;
    }
    const std::size_t padding = -offset % kAlignment;
    append(std::span(kPadding).first(padding));
    append(data.elements<const std::byte>());
    each.tensor->set_data_location(proto::TensorProto::EXTERNAL);
    add_entry(*each.tensor, "location", location);
    add_entry(*each.tensor, "offset", std::to_string(offset + padding));
    add_entry(*each.tensor, "length", std::to_string(data.byte_size()));
    offset += padding + data.byte_size();
  }
  std::string bytes;
  if (!message_->SerializeToString(&bytes)) {
    fail(Code::kUnsupported, "the model exceeds 2 GB even without its weights");
  }
  return bytes;
}

}  // namespace ingot::onnx
