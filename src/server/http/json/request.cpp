#include "server/http/json/request.h"

#include <algorithm>
#include <array>
#include <bitset>
#include <span>
#include <utility>

#include "core/fail.h"
#include "server/protocol/datatype.h"
#include "server/http/json/reader.h"
#include "server/protocol/request_builder.h"

namespace ingot::server {
namespace {

static_assert(kBodyPadding >= simdjson::SIMDJSON_PADDING);

using Bytes = std::span<const std::byte>;

/// Calls visit(key, value, position) for each field that is one of `keys` and not null. Others are
/// passed over, as under Triton.
template <std::size_t N, typename Visit>
void read_fields(JsonObject& object, const std::string_view (&keys)[N], Visit visit) {
  std::bitset<N> seen;
  std::size_t position = 0;
  for (auto field : object) {
    const std::string_view key = field.unescaped_key();
    JsonValue value = field.value();
    const std::size_t index = std::ranges::find(keys, key) - keys;
    if (index == N || token_of(value) == "null") {
      skip_value(value);
    } else {
      if (seen[index]) fail(Code::kInvalidArgument, "the field '{}' is given twice", key);
      seen[index] = true;
      visit(key, value, position);
    }
    ++position;
  }
}

/// Goes back to a field by its position, since simdjson may unescape a key only once.
JsonValue field_at(JsonObject& object, std::size_t position) {
  static_cast<void>(object.reset().value());
  auto field = object.begin();
  for (std::size_t i = 0; i < position; ++i, ++field) {
    static_cast<void>((*field).value().value());
  }
  return (*field).value();
}

Parameter read_parameter(std::string_view key, JsonValue value) {
  const std::string_view token = token_of(value);
  if (token.starts_with('"')) return value.get_string().value();
  if (token == "true" || token == "false") return token == "true";
  if (std::uint64_t count = 0; value.get(count) == simdjson::SUCCESS) return count;
  if (std::int64_t integer = 0; value.get(integer) == simdjson::SUCCESS) return integer;
  if (double real = 0; value.get(real) == simdjson::SUCCESS) return real;
  fail(Code::kInvalidArgument, "the parameter '{}' must be a string, a number or a boolean, got {}",
       key, abridged(token));
}

template <typename Visit>
void read_parameters(JsonValue parameters, Visit visit) {
  for (auto field : as_object(parameters, "'parameters'")) {
    const std::string_view key = field.unescaped_key();
    visit(key, read_parameter(key, field.value()));
  }
}

Shape read_shape(JsonValue value) {
  Shape shape;
  for (JsonValue item : as_array(value, "an input's 'shape'")) {
    const std::string_view token = token_of(item);
    if (item.get(shape.emplace_back()) != simdjson::SUCCESS) {
      fail(Code::kInvalidArgument, "an input's 'shape' must hold 64-bit integers, got {}",
           abridged(token));
    }
    if (shape.size() > kMaxJsonDepth) {
      fail(Code::kInvalidArgument, "an input's 'shape' has more than {} axes", kMaxJsonDepth);
    }
  }
  return shape;
}

class JsonDecoder {
 public:
  JsonDecoder(RequestBuilder builder, std::size_t json_size, Bytes binary)
      : builder_(std::move(builder)), json_size_(json_size), binary_(binary) {}

  DecodedRequest decode(JsonObject root) && {
    read_fields(root, {"id", "parameters", "inputs", "outputs"},
                [this](std::string_view key, JsonValue value, std::size_t) { read(key, value); });
    DecodedRequest decoded{.request = std::move(builder_).finish()};
    if (!binary_.empty()) {
      fail(Code::kInvalidArgument, "{} bytes after the JSON belong to no input's binary_data_size",
           binary_.size());
    }
    binary_choices_.resize(decoded.request.outputs.size());
    for (const std::optional<bool> choice : binary_choices_) {
      decoded.binary_outputs.push_back(choice.value_or(binary_by_default_));
    }
    return decoded;
  }

 private:
  void read(std::string_view key, JsonValue value) {
    if (key == "id") {
      builder_.set_id(as_string(value, "'id'"));
    } else if (key == "inputs") {
      for (JsonValue item : as_array(value, "'inputs'")) read_input(as_object(item, "an input"));
    } else if (key == "outputs") {
      for (JsonValue item : as_array(value, "'outputs'")) read_output(as_object(item, "an output"));
    } else {
      read_parameters(value, [this](std::string_view name, const Parameter& parameter) {
        if (name == "binary_data_output") binary_by_default_ = as_flag(name, parameter);
        builder_.set_parameter(name, parameter);
      });
    }
  }

  void read_input(JsonObject input) {
    std::optional<std::string_view> name;
    std::optional<std::string_view> datatype;
    std::optional<Shape> shape;
    std::optional<std::uint64_t> binary_size;
    // The data may precede its description, so it is read last.
    std::optional<std::size_t> data_position;
    const auto on_parameter = [&](std::string_view key, const Parameter& parameter) {
      if (key == "binary_data_size") binary_size = as_count(key, parameter);
      check_tensor_parameter(key, parameter);
    };
    read_fields(input, {"name", "datatype", "shape", "parameters", "data"},
                [&](std::string_view key, JsonValue value, std::size_t position) {
                  if (key == "name") name = as_string(value, "an input's 'name'");
                  if (key == "datatype") datatype = as_string(value, "an input's 'datatype'");
                  if (key == "shape") shape = read_shape(value);
                  if (key == "parameters") read_parameters(value, on_parameter);
                  if (key == "data") data_position = position;
                });

    if (!name) fail(Code::kInvalidArgument, "an input has no 'name'");
    if (!datatype) fail(Code::kInvalidArgument, "input '{}' has no 'datatype'", *name);
    if (!shape) fail(Code::kInvalidArgument, "input '{}' has no 'shape'", *name);
    const std::size_t index = builder_.declare_input(*name, *datatype, *shape);
    if (data_position.has_value() == binary_size.has_value()) {
      fail(Code::kInvalidArgument,
           "input '{}' needs either 'data' or the parameter 'binary_data_size', and has {}", *name,
           binary_size ? "both" : "neither");
    }
    if (binary_size) {
      builder_.set_raw_input(index, std::move(*shape), take_binary(*name, *binary_size));
    } else {
      builder_.set_input(
          index, read_tensor(field_at(input, *data_position), builder_.model().inputs[index],
                             std::move(*shape), json_size_));
    }
  }

  Bytes take_binary(std::string_view name, std::uint64_t size) {
    if (size > binary_.size()) {
      fail(Code::kInvalidArgument,
           "input '{}': binary_data_size is {}, but {} bytes are left after the JSON, whose size "
           "the header Inference-Header-Content-Length gives",
           name, size, binary_.size());
    }
    return std::exchange(binary_, binary_.subspan(size)).first(size);
  }

  void read_output(JsonObject output) {
    std::optional<std::string_view> name;
    std::optional<bool> binary;
    const auto on_parameter = [&](std::string_view key, const Parameter& parameter) {
      if (key == "binary_data") binary = as_flag(key, parameter);
      check_tensor_parameter(key, parameter);
    };
    read_fields(output, {"name", "parameters"},
                [&](std::string_view key, JsonValue value, std::size_t) {
                  if (key == "name") name = as_string(value, "an output's 'name'");
                  if (key == "parameters") read_parameters(value, on_parameter);
                });
    if (!name) fail(Code::kInvalidArgument, "an output has no 'name'");
    builder_.request_output(*name);
    binary_choices_.push_back(binary);
  }

  RequestBuilder builder_;
  const std::size_t json_size_;
  Bytes binary_;
  bool binary_by_default_ = false;
  std::vector<std::optional<bool>> binary_choices_;
};

DecodedRequest decode_json(std::string_view json, Bytes binary, RequestBuilder builder) {
  // A parser keeps several times the memory of the largest text that it has seen.
  constexpr std::size_t kLargestForKeptParser = 1 << 20;
  thread_local simdjson::ondemand::parser kept;
  simdjson::ondemand::parser passing;
  auto& parser = json.size() <= kLargestForKeptParser ? kept : passing;

  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (json.starts_with(kByteOrderMark)) json.remove_prefix(kByteOrderMark.size());
  try {
    simdjson::ondemand::document document = parser.iterate(json, json.size() + kBodyPadding);
    if (document.type() != simdjson::ondemand::json_type::object) {
      fail(Code::kInvalidArgument, "the request must be a JSON object");
    }
    DecodedRequest decoded =
        JsonDecoder(std::move(builder), json.size(), binary).decode(document.get_object());
    if (document.current_location().error() != simdjson::OUT_OF_BOUNDS) {
      fail(Code::kInvalidArgument, "the request is not valid JSON: text follows its end");
    }
    return decoded;
  } catch (const simdjson::simdjson_error& error) {
    fail(Code::kInvalidArgument, "the request is not valid JSON: {}", error.what());
  }
}

/// The body is the model's only input: one row of it, if the model batches. Its size gives the
/// extent of the one axis that may be free besides.
DecodedRequest decode_bare_tensor(Bytes bytes, RequestBuilder builder) {
  const Model& model = builder.model();
  if (model.inputs.size() != 1) {
    fail(Code::kInvalidArgument, "a request without JSON needs a model with 1 input; '{}' has {}",
         model.name, model.inputs.size());
  }
  const TensorSpec& spec = model.inputs[0];
  Shape shape;
  for (const Extent& extent : spec.shape) shape.push_back(extent.size);
  if (model.policy.max_batch_size > 0) shape.at(0) = 1;
  if (std::ranges::count(shape, Extent::kFree) > 1) {
    fail(Code::kInvalidArgument,
         "input '{}' has the shape {}, which a size alone cannot settle: describe it in JSON",
         spec.name, to_string(spec.shape));
  }
  if (const auto free = std::ranges::find(shape, Extent::kFree); free != shape.end()) {
    *free = 1;
    *free = std::ssize(bytes) / std::max<std::int64_t>(byte_size(spec.dtype, shape), 1);
  }
  const std::size_t index = builder.declare_input(spec.name, datatype_of(spec.dtype), shape);
  builder.set_raw_input(index, std::move(shape), bytes);
  return {std::move(builder).finish(), std::vector<bool>(model.outputs.size(), true)};
}

}  // namespace

DecodedRequest decode_request(std::string body, std::optional<std::size_t> json_size,
                              std::shared_ptr<const Model> model, CancellationToken cancellation) {
  if (json_size > body.size()) {
    fail(Code::kInvalidArgument, "Inference-Header-Content-Length is {}, but the body has {} bytes",
         *json_size, body.size());
  }
  body.reserve(body.size() + kBodyPadding);
  const std::string_view json = std::string_view(body).substr(0, json_size.value_or(body.size()));
  const Bytes binary = std::as_bytes(std::span(body)).subspan(json.size());

  RequestBuilder builder(std::move(model), std::move(cancellation));
  DecodedRequest decoded = json_size == 0 ? decode_bare_tensor(binary, std::move(builder))
                                          : decode_json(json, binary, std::move(builder));
  for (std::size_t i = 0; i < decoded.binary_outputs.size(); ++i) {
    const TensorSpec& spec = decoded.request.model->outputs[decoded.request.outputs[i]];
    if (!decoded.binary_outputs[i] && !has_json_form(spec.dtype)) {
      fail(Code::kInvalidArgument,
           "output '{}': {} cannot be sent as JSON; ask for it with the parameter binary_data",
           spec.name, datatype_of(spec.dtype));
    }
  }
  return decoded;
}

}  // namespace ingot::server
