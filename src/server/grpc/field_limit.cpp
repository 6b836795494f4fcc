#include "server/grpc/field_limit.h"

#include <google/protobuf/descriptor.h>
#include <google/protobuf/descriptor.pb.h>
#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <cstdint>

#include "core/fail.h"

namespace ingot::server::rpc {
namespace {

namespace pb = google::protobuf;
using Wire = pb::internal::WireFormatLite;

constexpr unsigned char kDescriptors[] = {
#include "grpc_service.descriptors.inc"
};

struct Schema {
  Schema() {
    pb::FileDescriptorSet files;
    if (files.ParseFromArray(kDescriptors, sizeof kDescriptors)) {
      for (const pb::FileDescriptorProto& file : files.file()) pool.BuildFile(file);
    }
    elements = pool.FindMessageTypeByName("inference.InferTensorContents");
    if (elements == nullptr) fail(Code::kInternal, "the built-in schema of gRPC is damaged");
  }

  pb::DescriptorPool pool;
  const pb::Descriptor* elements;
};

class FieldCounter {
 public:
  FieldCounter(pb::io::ZeroCopyInputStream& bytes, const Schema& schema)
      : input_(&bytes), schema_(schema) {}

  /// False if the message is malformed. No request's type contains itself, which bounds the depth.
  bool pass_message(const pb::Descriptor& type) {
    while (const std::uint32_t tag = input_.ReadTag()) {
      count(1);
      const pb::FieldDescriptor* field = type.FindFieldByNumber(Wire::GetTagFieldNumber(tag));
      const bool may_hold_more =
          field != nullptr && Wire::GetTagWireType(tag) == Wire::WIRETYPE_LENGTH_DELIMITED;
      if (!(may_hold_more ? pass_value(*field) : Wire::SkipField(&input_, tag))) return false;
    }
    return input_.ConsumedEntireMessage();
  }

 private:
  bool pass_value(const pb::FieldDescriptor& field) {
    int size = 0;
    if (!input_.ReadVarintSizeAsInt(&size)) return false;
    if (field.is_packable()) count(size);  // A shape.
    const pb::Descriptor* type = field.message_type();
    if (type == nullptr || type == schema_.elements) return input_.Skip(size);
    const auto outer = input_.PushLimit(size);
    if (!pass_message(*type)) return false;
    input_.PopLimit(outer);
    return true;
  }

  void count(std::size_t fields) {
    count_ += fields;
    if (count_ <= kMaxFields) return;
    fail(Code::kInvalidArgument,
         "the message has more than {} fields besides its tensors' elements: send fewer "
         "parameters, tensors or axes",
         kMaxFields);
  }

  pb::io::CodedInputStream input_;
  const Schema& schema_;
  std::size_t count_ = 0;
};

}  // namespace

void check_field_count(pb::io::ZeroCopyInputStream& bytes, const pb::MessageLite& message) {
  static const Schema schema;
  // The health service's request is not among them, and repeats nothing.
  const pb::Descriptor* type = schema.pool.FindMessageTypeByName(message.GetTypeName());
  if (type != nullptr && !FieldCounter(bytes, schema).pass_message(*type)) {
    fail(Code::kInvalidArgument, "the message is not a valid {}", message.GetTypeName());
  }
}

}  // namespace ingot::server::rpc
