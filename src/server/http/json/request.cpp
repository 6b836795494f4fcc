#include "server/http/json/request.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "server/http/json/reader.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

using Bytes = std::span<const std::byte>;

/// Goes back to a field by its position, since simdjson may unescape a key only once.
JsonValue field_at(JsonObject& object, std::size_t position) {
  static_cast<void>(object.reset().value());
  auto field = object.begin();
  for (std::size_t i = 0; i < position; ++i, ++field) {
    static_cast<void>((*field).value().value());
  }
  return (*field).value();
}

class RequestDecoder {
 public:
  RequestDecoder(const JsonText& json, Bytes binary, RequestBuilder& builder, bool binary_outputs)
      : json_(json),
        binary_(binary),
        builder_(builder),
        binary_outputs_{.by_default = binary_outputs} {}

  DecodedRequest decode() && {
    json_.read_object([this](JsonObject& root) {
      json_.read_fields(
          root, {"id", "parameters", "inputs", "outputs"},
          [this](std::string_view key, JsonValue value, std::size_t) { read(key, value); });
    });
    BuiltRequest built = std::move(builder_).finish();
    if (!binary_.empty()) {
      fail(Code::kInvalidArgument, "{} bytes after the JSON belong to no input's binary_data_size",
           binary_.size());
    }
    check_output_types(built.request);
    return {std::move(built), std::move(binary_outputs_)};
  }

 private:
  void read(std::string_view key, JsonValue value) {
    if (key == "id") {
      builder_.set_id(as_string(value, "'id'"));
    } else if (key == "inputs") {
      for (JsonValue item : json_.as_array(value, "'inputs'")) {
        read_input(json_.as_object(item, "an input"));
      }
    } else if (key == "outputs") {
      for (JsonValue item : json_.as_array(value, "'outputs'")) {
        read_output(json_.as_object(item, "an output"));
      }
    } else {
      std::size_t count = 0;
      json_.read_parameters(value, [&](std::string_view name, JsonValue parameter) {
        check_parameter_count(++count);
        if (name == "binary_data_output") {
          binary_outputs_.by_default = as_flag(name, as_parameter(parameter, name));
        } else {
          builder_.set_parameter(name, as_parameter(parameter, name));
        }
      });
    }
  }

  /// Returns the one that concerns only this encoding, and adds the rest to `others`.
  std::optional<Parameter> read_tensor_parameters(JsonValue value, std::string_view own_key,
                                                  Parameters& others) const {
    std::optional<Parameter> own;
    std::size_t count = 0;
    json_.read_parameters(value, [&](std::string_view key, JsonValue parameter) {
      check_parameter_count(++count);
      if (key == own_key) {
        own = as_parameter(parameter, key);
      } else {
        others.insert_or_assign(std::string(key), as_parameter(parameter, key));
      }
    });
    return own;
  }

  [[nodiscard]] Shape read_shape(JsonValue value) const {
    constexpr std::size_t kMostAxes = 100;
    Shape shape;
    for (JsonValue item : json_.as_array(value, "an input's 'shape'")) {
      const std::string_view token = token_of(item);
      if (item.get(shape.emplace_back()) != simdjson::SUCCESS) {
        fail(Code::kInvalidArgument, "an input's 'shape' must hold 64-bit integers, got {}",
             abridged(token));
      }
      if (shape.size() > kMostAxes) {
        fail(Code::kInvalidArgument, "an input's 'shape' has more than {} axes", kMostAxes);
      }
    }
    return shape;
  }

  void read_input(JsonObject input) {
    constexpr std::string_view kBinarySize = "binary_data_size";
    std::optional<std::string_view> name;
    std::optional<std::string_view> datatype;
    std::optional<Shape> shape;
    std::optional<Parameter> binary_size;
    Parameters parameters;
    // The data may precede its description, so it is read last.
    std::optional<std::size_t> data_position;
    json_.read_fields(input, {"name", "datatype", "shape", "parameters", "data"},
                      [&](std::string_view key, JsonValue value, std::size_t position) {
                        if (key == "name") name = as_string(value, "an input's 'name'");
                        if (key == "datatype") datatype = as_string(value, "an input's 'datatype'");
                        if (key == "shape") shape = read_shape(value);
                        if (key == "data") data_position = position;
                        if (key == "parameters") {
                          binary_size = read_tensor_parameters(value, kBinarySize, parameters);
                        }
                      });

    if (!name) fail(Code::kInvalidArgument, "an input has no 'name'");
    if (!datatype) fail(Code::kInvalidArgument, "input '{}' has no 'datatype'", *name);
    if (!shape) fail(Code::kInvalidArgument, "input '{}' has no 'shape'", *name);
    const std::size_t index = builder_.declare_input(*name, *datatype, *shape, parameters);
    const int sources =
        data_position.has_value() + binary_size.has_value() + builder_.has_data(index);
    if (sources != 1) {
      fail(Code::kInvalidArgument,
           "input '{}' needs one of 'data' and the parameters 'binary_data_size' and "
           "'shared_memory_region', and has {}",
           *name, sources);
    }
    if (binary_size) {
      const Bytes bytes = take_binary(*name, as_count(kBinarySize, *binary_size));
      builder_.set_raw_input(index, std::move(*shape), bytes);
    } else if (data_position) {
      const TensorSpec& spec = builder_.model().inputs[index];
      builder_.set_input(
          index, json_.read_tensor(field_at(input, *data_position), spec, std::move(*shape)));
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
    constexpr std::string_view kBinary = "binary_data";
    std::optional<std::string_view> name;
    std::optional<Parameter> binary;
    Parameters parameters;
    json_.read_fields(output, {"name", "parameters"},
                      [&](std::string_view key, JsonValue value, std::size_t) {
                        if (key == "name") name = as_string(value, "an output's 'name'");
                        if (key == "parameters")
                          binary = read_tensor_parameters(value, kBinary, parameters);
                      });
    if (!name) fail(Code::kInvalidArgument, "an output has no 'name'");

    std::optional<bool>& choice = binary_outputs_.chosen.emplace_back();
    if (binary) choice = as_flag(kBinary, *binary);
    if (choice == true && parameters.contains("shared_memory_region")) {
      fail(Code::kInvalidArgument,
           "output '{}' has both 'binary_data' and 'shared_memory_region': give one", *name);
    }
    builder_.request_output(*name, parameters);
    if (!parameters.empty()) with_parameters_.push_back(binary_outputs_.chosen.size() - 1);
  }

  /// Spares the model a run whose answer could not be sent.
  void check_output_types(const Request& request) const {
    for (std::size_t i = 0; i < request.outputs.size(); ++i) {
      if (binary_outputs_.includes(i) || std::ranges::binary_search(with_parameters_, i)) continue;
      const TensorSpec& spec = request.model->outputs[request.outputs[i]];
      require_json_form(spec.name, spec.dtype);
    }
  }

  const JsonReader json_;
  Bytes binary_;
  RequestBuilder& builder_;
  BinaryOutputs binary_outputs_;
  /// The positions of the outputs that may be sent in another form, or not at all.
  std::vector<std::size_t> with_parameters_;
};

std::size_t divide_up(std::size_t count, std::size_t size) { return (count + size - 1) / size; }

}  // namespace

DecodedRequest decode_request(const JsonText& json, Bytes binary, RequestBuilder builder,
                              bool binary_outputs) {
  return RequestDecoder(json, binary, builder, binary_outputs).decode();
}

DecodedRequest decode_bare_tensor(Bytes body, RequestBuilder builder) {
  const Model& model = builder.model();
  if (model.inputs.size() != 1) {
    fail(Code::kInvalidArgument, "a request without JSON needs a model with 1 input; '{}' has {}",
         model.name, model.inputs.size());
  }
  const TensorSpec& spec = model.inputs[0];
  std::vector<Extent> pattern = spec.shape;
  if (model.max_batch_size > 0) pattern.at(0).size = 1;

  const bool is_text = spec.dtype == DType::kBytes;
  const auto is_one = [](const Extent& extent) { return extent.size == 1; };
  if (is_text ? !std::ranges::all_of(pattern, is_one)
              : std::ranges::count(pattern, Extent::kFree, &Extent::size) > 1) {
    fail(Code::kInvalidArgument,
         "input '{}' is {} of shape {}, which a size alone cannot settle: describe it in JSON",
         spec.name, datatype_of(spec.dtype), to_string(spec.shape));
  }
  Shape shape = shape_to_hold(divide_up(body.size(), size_of(spec.dtype)), pattern);
  const std::size_t index = builder.declare_input(spec.name, datatype_of(spec.dtype), shape, {});
  if (is_text) {
    const std::string_view text(reinterpret_cast<const char*>(body.data()), body.size());
    builder.set_input(index, Tensor::of_bytes(std::move(shape), {&text, 1}));
  } else {
    builder.set_raw_input(index, std::move(shape), body);
  }
  return {std::move(builder).finish(), {.by_default = true}};
}

std::optional<SequenceStep> peek_at_sequence(const JsonText& json) {
  const JsonReader reader(json);
  Parameters parameters;
  const auto keep = [&](std::string_view key, JsonValue value) {
    parameters.insert_or_assign(std::string(key), as_parameter(value, key));
    check_parameter_count(parameters.size());
  };
  reader.read_object([&](JsonObject& root) {
    for (auto field : root) {
      const std::string_view key = field.unescaped_key();
      JsonValue value = field.value();
      if (key == "parameters" && token_of(value) == "{") reader.read_parameters(value, keep);
    }
  });
  return sequence_step_of(parameters);
}

Shape shape_to_hold(std::size_t count, std::span<const Extent> pattern) {
  Shape shape;
  shape.reserve(pattern.size());
  std::optional<std::size_t> free_axis;
  for (const Extent& extent : pattern) {
    if (extent.size == Extent::kFree) free_axis = shape.size();
    shape.push_back(extent.size == Extent::kFree ? 1 : extent.size);
  }
  if (const std::size_t step = byte_size(DType::kUInt8, shape); free_axis && step > 0) {
    shape[*free_axis] = static_cast<std::int64_t>(divide_up(count, step));
  }
  return shape;
}

}  // namespace ingot::server
