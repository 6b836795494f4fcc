#include "server/grpc/infer_codec.h"

#include <google/protobuf/io/coded_stream.h>

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/overloaded.h"
#include "core/utf8.h"
#include "server/protocol/datatype.h"

namespace ingot::server::rpc {
namespace {

using google::protobuf::io::CodedOutputStream;
using inference::InferParameter;
using inference::InferTensorContents;
using inference::ModelInferRequest;
using inference::ModelInferResponse;
using inference::ModelStreamInferResponse;
using ParameterMap = google::protobuf::Map<std::string, InferParameter>;

/// Copying a smaller tensor costs less than sending it from its own memory.
constexpr std::size_t kLeastInsert = 16 << 10;

Parameter parameter_of(const std::string& key, const InferParameter& value) {
  switch (value.parameter_choice_case()) {
    case InferParameter::kBoolParam:
      return value.bool_param();
    case InferParameter::kInt64Param:
      if (value.int64_param() < 0) return value.int64_param();
      return static_cast<std::uint64_t>(value.int64_param());
    case InferParameter::kUint64Param:
      return value.uint64_param();
    case InferParameter::kDoubleParam:
      return value.double_param();
    case InferParameter::kStringParam:
      return value.string_param();
    case InferParameter::PARAMETER_CHOICE_NOT_SET:
      break;
  }
  fail(Code::kInvalidArgument, "the parameter '{}' has no value: give one, or leave it out", key);
}

Parameters parameters_of(const ParameterMap& map) {
  check_parameter_count(map.size());
  Parameters parameters;
  for (const auto& [key, value] : map) parameters.emplace(key, parameter_of(key, value));
  return parameters;
}

void encode(const Parameters& parameters, ParameterMap& map) {
  for (const auto& [key, value] : parameters) {
    InferParameter& out = map[as_utf8(key)];
    std::visit(Overloaded{
                   [&](bool flag) { out.set_bool_param(flag); },
                   [&](std::int64_t number) { out.set_int64_param(number); },
                   // Triton's responses have only signed integers, so that is where clients look.
                   [&](std::uint64_t number) {
                     if (std::in_range<std::int64_t>(number)) {
                       out.set_int64_param(static_cast<std::int64_t>(number));
                     } else {
                       out.set_uint64_param(number);
                     }
                   },
                   [&](double number) { out.set_double_param(number); },
                   [&](const std::string& text) { out.set_string_param(as_utf8(text)); },
               },
               value);
  }
}

std::size_t count_of(const InferTensorContents& contents) {
  return std::size_t{0} + contents.bool_contents_size() + contents.int_contents_size() +
         contents.int64_contents_size() + contents.uint_contents_size() +
         contents.uint64_contents_size() + contents.fp32_contents_size() +
         contents.fp64_contents_size() + contents.bytes_contents_size();
}

/// Makes an input's tensor from its typed contents.
class ContentsReader {
 public:
  ContentsReader(const TensorSpec& spec, const Shape& shape, const InferTensorContents& contents)
      : spec_(spec),
        shape_(shape),
        contents_(contents),
        count_(byte_size(spec.dtype, shape) / size_of(spec.dtype)) {}

  [[nodiscard]] Tensor read() const {
    switch (spec_.dtype) {
      case DType::kBool:
        return numbers<bool>(contents_.bool_contents(), "bool_contents");
      case DType::kInt8:
        return numbers<std::int8_t>(contents_.int_contents(), "int_contents");
      case DType::kInt16:
        return numbers<std::int16_t>(contents_.int_contents(), "int_contents");
      case DType::kInt32:
        return numbers<std::int32_t>(contents_.int_contents(), "int_contents");
      case DType::kInt64:
        return numbers<std::int64_t>(contents_.int64_contents(), "int64_contents");
      case DType::kUInt8:
        return numbers<std::uint8_t>(contents_.uint_contents(), "uint_contents");
      case DType::kUInt16:
        return numbers<std::uint16_t>(contents_.uint_contents(), "uint_contents");
      case DType::kUInt32:
        return numbers<std::uint32_t>(contents_.uint_contents(), "uint_contents");
      case DType::kUInt64:
        return numbers<std::uint64_t>(contents_.uint64_contents(), "uint64_contents");
      case DType::kFloat32:
        return numbers<float>(contents_.fp32_contents(), "fp32_contents");
      case DType::kFloat64:
        return numbers<double>(contents_.fp64_contents(), "fp64_contents");
      case DType::kBytes:
        return texts();
      case DType::kFloat16:
      case DType::kBFloat16:
        break;
    }
    if (count_ > 0 || count_of(contents_) > 0) {
      fail(Code::kInvalidArgument, "input '{}': {} has no typed contents. Use raw_input_contents",
           spec_.name, datatype_of(spec_.dtype));
    }
    return {spec_.dtype, shape_};
  }

 private:
  void check_count(std::size_t given, std::string_view field) const {
    if (given != count_of(contents_)) {
      fail(Code::kInvalidArgument, "input '{}': the elements of {} belong in {} alone", spec_.name,
           datatype_of(spec_.dtype), field);
    }
    if (given != count_) {
      fail(Code::kInvalidArgument, "input '{}': expected {} elements in {} for shape [{}], got {}",
           spec_.name, count_, field, fmt::join(shape_, ", "), given);
    }
  }

  template <typename T, typename Given>
  [[nodiscard]] Tensor numbers(const google::protobuf::RepeatedField<Given>& given,
                               std::string_view field) const {
    check_count(given.size(), field);
    Tensor tensor(spec_.dtype, shape_);
    std::ranges::transform(given, tensor.elements<T>().begin(), [&](Given value) {
      if constexpr (sizeof(T) < sizeof(Given)) {
        if (!std::in_range<T>(value)) {
          fail(Code::kInvalidArgument, "input '{}': {} is out of range for {}", spec_.name, value,
               datatype_of(spec_.dtype));
        }
      }
      return static_cast<T>(value);
    });
    return tensor;
  }

  [[nodiscard]] Tensor texts() const {
    const auto& given = contents_.bytes_contents();
    check_count(given.size(), "bytes_contents");
    return Tensor::of_bytes(shape_, std::vector<std::string_view>(given.begin(), given.end()));
  }

  const TensorSpec& spec_;
  const Shape& shape_;
  const InferTensorContents& contents_;
  const std::size_t count_;
};

void decode_inputs(const ModelInferRequest& request, RequestBuilder& builder) {
  const auto& raw = request.raw_input_contents();
  int raw_used = 0;
  for (const auto& input : request.inputs()) {
    Shape shape(input.shape().begin(), input.shape().end());
    const std::size_t index = builder.declare_input(input.name(), input.datatype(), shape,
                                                    parameters_of(input.parameters()));
    const bool has_contents = input.has_contents() && count_of(input.contents()) > 0;
    if (builder.has_data(index) && !has_contents) continue;
    if (raw.empty()) {
      const TensorSpec& spec = builder.model().inputs[index];
      builder.set_input(index, ContentsReader(spec, shape, input.contents()).read());
    } else if (has_contents) {
      fail(Code::kInvalidArgument,
           "input '{}': contents field must not be specified when using raw_input_contents",
           input.name());
    } else if (raw_used == raw.size()) {
      fail(Code::kInvalidArgument, "input '{}' has no data: raw_input_contents ends after {}",
           input.name(), raw.size());
    } else {
      builder.set_raw_input(index, std::move(shape), std::as_bytes(std::span(raw[raw_used++])));
    }
  }
  if (raw_used < raw.size()) {
    fail(Code::kInvalidArgument,
         "expected {} raw_input_contents, one for each input that is not in shared memory; got {}",
         raw_used, raw.size());
  }
}

/// All but the outputs' elements.
ModelInferResponse describe(const Reply& reply) {
  ModelInferResponse response;
  response.set_model_name(as_utf8(reply.model_name));
  response.set_model_version(std::string(reply.model_version));
  if (!reply.id.empty()) response.set_id(as_utf8(reply.id));
  encode(reply.parameters, *response.mutable_parameters());
  for (const ReplyOutput& output : reply.outputs) {
    auto& entry = *response.add_outputs();
    entry.set_name(as_utf8(output.name));
    entry.set_datatype(std::string(datatype_of(output.tensor.dtype())));
    entry.mutable_shape()->Add(output.tensor.shape().begin(), output.tensor.shape().end());
  }
  return response;
}

/// What precedes a field of `size` bytes on the wire.
std::string field_header(std::uint32_t number, std::size_t size) {
  constexpr std::uint32_t kLengthDelimited = 2;
  std::uint8_t bytes[16];
  std::uint8_t* end = CodedOutputStream::WriteTagToArray(number << 3 | kLengthDelimited, bytes);
  end = CodedOutputStream::WriteVarint64ToArray(size, end);
  return {bytes, end};
}

/// A message's fields may follow it in any order, so the elements need never be copied into it.
Outgoing with_elements(const ModelInferResponse& description, const Reply& reply) {
  Outgoing message = serialise(description);
  for (const ReplyOutput& output : reply.outputs) {
    Tensor elements = output.in_shared_memory ? Tensor() : packed(output.tensor);
    const std::size_t size = elements.byte_size();
    message.bytes += field_header(ModelInferResponse::kRawOutputContentsFieldNumber, size);
    if (size >= kLeastInsert) {
      message.inserts.push_back({message.bytes.size(), std::move(elements)});
    } else if (size > 0) {
      message.bytes.append(reinterpret_cast<const char*>(elements.data()), size);
    }
  }
  return message;
}

void check_size(const Outgoing& message) {
  if (!std::in_range<std::int32_t>(message.size())) {
    fail(Code::kInvalidArgument,
         "the response has {} bytes, and a gRPC message holds less than 2 GiB. Ask for less, or "
         "use shared memory or HTTP",
         message.size());
  }
}

}  // namespace

Parameters decode_parameters(const ModelInferRequest& request) {
  return parameters_of(request.parameters());
}

void decode_tensors(const ModelInferRequest& request, RequestBuilder& builder) {
  decode_inputs(request, builder);
  for (const auto& output : request.outputs()) {
    builder.request_output(output.name(), parameters_of(output.parameters()));
  }
}

std::size_t size_of_contents(const ModelInferRequest& request) {
  std::size_t size = 0;
  for (const auto& input : request.inputs()) {
    if (!input.has_contents()) continue;
    const InferTensorContents& contents = input.contents();
    size +=
        sizeof(std::int32_t) * (contents.int_contents_size() + contents.uint_contents_size()) +
        sizeof(std::int64_t) * (contents.int64_contents_size() + contents.uint64_contents_size()) +
        sizeof(std::string_view) * contents.bytes_contents_size();
  }
  return size;
}

Outgoing encode_reply(const Reply& reply) {
  Outgoing message = with_elements(describe(reply), reply);
  check_size(message);
  return message;
}

Outgoing encode_stream_reply(const Reply& reply, bool final, std::string_view error_message) {
  ModelInferResponse description = describe(reply);
  (*description.mutable_parameters())["triton_final_response"].set_bool_param(final);
  Outgoing message = with_elements(description, reply);

  ModelStreamInferResponse envelope;
  if (!error_message.empty()) envelope.set_error_message(as_utf8(error_message));
  const std::string prefix =
      envelope.SerializeAsString() +
      field_header(ModelStreamInferResponse::kInferResponseFieldNumber, message.size());
  message.bytes.insert(0, prefix);
  for (Outgoing::Insert& insert : message.inserts) insert.offset += prefix.size();
  check_size(message);
  return message;
}

}  // namespace ingot::server::rpc
