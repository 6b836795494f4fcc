#include "onnx/tensor_reader.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>

#include "core/fail.h"
#include "core/parse_whole.h"
#include "onnx/external_files.h"
#include "onnx/narrow_type.h"
#include "onnx/not_a_model.h"
#include "onnx/reader.h"

namespace ingot::onnx {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "ONNX's raw data is little-endian");

/// Decodes the data of one tensor, whose name and model its errors give.
class TensorReader {
 public:
  TensorReader(proto::TensorProto& message, const fs::path& origin)
      : message_(&message), origin_(&origin) {}

  Tensor read(DType dtype) { return read(dtype, checked_shape(message_->dims())); }

  /// One code in each byte.
  Tensor read_codes(const NarrowType& type) {
    const Shape shape = checked_shape(message_->dims());
    if (type.bits == 8) return read(DType::kUInt8, shape);
    // The elements are a stream of bits, but for those of 6 bits in int32_data.
    const bool in_field =
        !message_->has_raw_data() && message_->data_location() != proto::TensorProto::EXTERNAL;
    const std::int64_t step = in_field && type.bits == 6 ? 8 : type.bits;
    const auto count = static_cast<std::int64_t>(byte_size(DType::kUInt8, shape));
    const Tensor packed = read(DType::kUInt8, {count / 8 * step + (count % 8 * step + 7) / 8});
    const auto bytes = packed.elements<std::uint8_t>();
    Tensor codes(DType::kUInt8, shape);
    std::size_t bit = 0;
    for (std::uint8_t& code : codes.elements<std::uint8_t>()) {
      const unsigned pair = bytes[bit / 8] | bytes[(bit + step - 1) / 8] << 8;
      code = pair >> bit % 8 & type.mask();
      bit += step;
    }
    return codes;
  }

  Tensor read(DType dtype, const Shape& shape) {
    if (message_->data_location() == proto::TensorProto::EXTERNAL) {
      return from_external_file(dtype, shape);
    }
    if (message_->has_raw_data()) {
      const std::shared_ptr<std::string> raw(message_->release_raw_data());
      check_size(dtype, shape, raw->size());
      return {dtype, shape, raw->data(), raw};
    }
    switch (dtype) {
      case DType::kFloat32:
        return from_field(dtype, shape, *message_->mutable_float_data());
      case DType::kFloat64:
        return from_field(dtype, shape, *message_->mutable_double_data());
      case DType::kInt64:
        return from_field(dtype, shape, *message_->mutable_int64_data());
      case DType::kUInt32:
      case DType::kUInt64:
        return from_field(dtype, shape, *message_->mutable_uint64_data());
      default:
        return from_field(dtype, shape, *message_->mutable_int32_data());
    }
  }

  [[nodiscard]] Tensor read_strings() const {
    const Shape shape = checked_shape(message_->dims());
    const auto& stored = message_->string_data();
    if (stored.size() != byte_size(DType::kUInt8, shape)) {
      fail_damaged(
          fmt::format("has {} strings for the shape [{}]", stored.size(), fmt::join(shape, ", ")));
    }
    return Tensor::of_bytes(shape, std::vector<std::string_view>(stored.begin(), stored.end()));
  }

  [[nodiscard]] Shape checked_shape(const google::protobuf::RepeatedField<int64_t>& dims) const {
    if (dims.size() > INGOT_MAX_RANK) {
      fail(Code::kUnsupported, "tensor {:?} has rank {}, and the most that Ingot takes is {}",
           message_->name(), dims.size(), INGOT_MAX_RANK);
    }
    if (std::ranges::any_of(dims, [](auto dim) { return dim < 0 || dim > INGOT_MAX_EXTENT; })) {
      fail_damaged(fmt::format("has the shape [{}]", fmt::join(dims, ", ")));
    }
    return {dims.begin(), dims.end()};
  }

  [[noreturn]] void fail_damaged(const std::string& symptom) const {
    fail(Code::kInvalidArgument, "{} is damaged: tensor {:?} {}", describe_model(*origin_),
         message_->name(), symptom);
  }

 private:
  void check_size(DType dtype, const Shape& shape, std::size_t bytes) const {
    if (bytes == byte_size(dtype, shape)) return;
    fail_damaged(fmt::format("has {} bytes of data, but {}[{}] takes {}", bytes, name_of(dtype),
                             fmt::join(shape, ", "), byte_size(dtype, shape)));
  }

  /// A narrow element is in the low bytes of the field's.
  template <typename T>
  Tensor from_field(DType dtype, const Shape& shape, google::protobuf::RepeatedField<T>& field) {
    const google::protobuf::RepeatedField<T> values = std::move(field);
    const std::size_t size = size_of(dtype);
    check_size(dtype, shape, values.size() * size);
    Tensor tensor(dtype, shape);
    for (int i = 0; i < values.size(); ++i) std::memcpy(tensor.data() + i * size, &values[i], size);
    return tensor;
  }

  [[nodiscard]] std::uint64_t number_in(const proto::StringStringEntryProto& entry) const {
    std::uint64_t number = 0;
    if (!parse_whole(entry.value(), number)) {
      fail_damaged(fmt::format("gives {:?} as its external {}", entry.value(), entry.key()));
    }
    return number;
  }

  [[nodiscard]] Tensor from_external_file(DType dtype, const Shape& shape) const {
    std::string location;
    std::uint64_t offset = 0;
    for (const auto& entry : message_->external_data()) {
      if (entry.key() == "location") location = entry.value();
      if (entry.key() == "offset") offset = number_in(entry);
      if (entry.key() == "length") check_size(dtype, shape, number_in(entry));
    }
    const fs::path path = resolve_external_file(*origin_, location);
    const std::uintmax_t file_size = fs::file_size(path);
    const std::size_t bytes = byte_size(dtype, shape);
    if (offset > file_size || bytes > file_size - offset) {
      fail(Code::kInvalidArgument,
           "the external data '{}' of {} is truncated: it has {} bytes, and tensor {:?} takes {} "
           "from offset {}",
           location, describe_model(*origin_), file_size, message_->name(), bytes, offset);
    }
    Tensor tensor(dtype, shape);
    std::ifstream file(path, std::ios::binary);
    file.seekg(static_cast<std::streamoff>(offset));
    if (!file.read(reinterpret_cast<char*>(tensor.data()), static_cast<std::streamsize>(bytes))) {
      fail(Code::kUnavailable, "cannot read '{}': {}", path.string(),
           std::generic_category().message(errno));
    }
    return tensor;
  }

  proto::TensorProto* message_;
  const fs::path* origin_;
};

}  // namespace

StoredTensor take_tensor(proto::TensorProto& message, const fs::path& origin) {
  TensorReader reader(message, origin);
  if (message.data_type() == proto::TensorProto::UNDEFINED) reader.fail_damaged("has no type");
  if (message.has_segment()) return Unsupported{"a tensor stored in segments"};
  if (message.data_type() == proto::TensorProto::STRING) return reader.read_strings();
  if (const NarrowType* narrow = find_narrow_type(message.data_type())) {
    return NarrowTensor{narrow->number, reader.read_codes(*narrow)};
  }
  const std::optional<DType> dtype = dtype_from_number(message.data_type());
  if (!dtype) return Unsupported{"a tensor of type " + element_type_name(message.data_type())};

  Tensor tensor = reader.read(*dtype);
  if (dtype == DType::kBool) {
    for (std::uint8_t& element : tensor.elements<std::uint8_t>()) element = element != 0 ? 1 : 0;
  }
  return tensor;
}

StoredTensor take_tensor(proto::SparseTensorProto& message, const fs::path& origin) {
  auto stored_values = take_tensor(*message.mutable_values(), origin);
  const auto* values = std::get_if<Tensor>(&stored_values);
  if (values == nullptr || values->dtype() == DType::kBytes) {
    return Unsupported{"a sparse tensor of type " +
                       element_type_name(message.values().data_type())};
  }

  const TensorReader reader(*message.mutable_values(), origin);
  Tensor dense(values->dtype(), reader.checked_shape(message.dims()));
  std::ranges::fill(dense.elements<std::byte>(), std::byte{0});
  const auto count = static_cast<std::int64_t>(values->element_count());
  if (count == 0) return dense;

  // An index is either a row of coordinates, or one position in the flattened tensor.
  const auto stored_indices = take_tensor(*message.mutable_indices(), origin);
  const auto* indices = std::get_if<Tensor>(&stored_indices);
  if (indices == nullptr || indices->dtype() != DType::kInt64) {
    reader.fail_damaged("has sparse indices that are not int64");
  }
  const bool flat = indices->shape() == Shape{count};
  const Shape extents =
      flat ? Shape{static_cast<std::int64_t>(dense.element_count())} : dense.shape();
  if (!flat && indices->shape() != Shape{count, std::ssize(extents)}) {
    reader.fail_damaged("does not have one sparse index for each value");
  }
  const std::size_t size = size_of(dense.dtype());
  auto index = indices->elements<std::int64_t>().begin();
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t position = 0;
    for (const std::int64_t extent : extents) {
      if (*index < 0 || *index >= extent) reader.fail_damaged("has a sparse index out of range");
      position = position * extent + *index++;
    }
    std::memcpy(dense.data() + position * size, values->data() + i * size, size);
  }
  return dense;
}

}  // namespace ingot::onnx
