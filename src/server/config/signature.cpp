#include "server/config/signature.h"

#include <algorithm>
#include <ranges>

#include "server/config/policies.h"

namespace ingot::server {
namespace {

using TypePair = std::pair<inference::DataType, DType>;

constexpr TypePair kTypes[] = {
    {inference::TYPE_BOOL, DType::kBool},     {inference::TYPE_UINT8, DType::kUInt8},
    {inference::TYPE_UINT16, DType::kUInt16}, {inference::TYPE_UINT32, DType::kUInt32},
    {inference::TYPE_UINT64, DType::kUInt64}, {inference::TYPE_INT8, DType::kInt8},
    {inference::TYPE_INT16, DType::kInt16},   {inference::TYPE_INT32, DType::kInt32},
    {inference::TYPE_INT64, DType::kInt64},   {inference::TYPE_FP16, DType::kFloat16},
    {inference::TYPE_FP32, DType::kFloat32},  {inference::TYPE_FP64, DType::kFloat64},
    {inference::TYPE_STRING, DType::kBytes},  {inference::TYPE_BF16, DType::kBFloat16},
};

TensorSpec make_spec(const Config& config, std::string name, DType dtype, const Dims& dims) {
  const Shape sizes = with_batch_axis(config, dims, Extent::kFree);
  TensorSpec spec{.name = std::move(name), .dtype = dtype};
  spec.shape.reserve(sizes.size());
  for (const std::int64_t size : sizes) spec.shape.push_back({.size = size});
  return spec;
}

Signature declared_tensors(const Config& config, bool reshaped) {
  const auto spec_of = [&](const std::string& field, const auto& tensor) {
    return make_spec(config, tensor.name(), dtype_of(config, field, tensor.data_type()),
                     reshaped && tensor.has_reshape() ? tensor.reshape().shape() : tensor.dims());
  };
  Signature signature;
  for (int i = 0; i < config->input_size(); ++i) {
    signature.input_fields.push_back(element_of("input", i));
    signature.inputs.push_back(spec_of(signature.input_fields.back(), config->input(i)));
    signature.inputs.back().optional = config->input(i).optional();
  }
  for (int i = 0; i < config->output_size(); ++i) {
    signature.output_fields.push_back(element_of("output", i));
    signature.outputs.push_back(spec_of(signature.output_fields.back(), config->output(i)));
  }
  return signature;
}

void add_input(const Config& config, const std::string& field, TensorSpec spec,
               Signature& signature) {
  if (const std::size_t i = index_of(signature.inputs, spec.name); i < signature.inputs.size()) {
    config.fail(field, "supplies '{}', and so does {}", spec.name, signature.input_fields[i]);
  }
  signature.inputs.push_back(std::move(spec));
  signature.input_fields.push_back(field);
}

void add_state(const Config& config, int index, Signature& signature) {
  const std::string field = element_of("sequence_batching.state", index);
  const auto& state = config->sequence_batching().state(index);
  if (state.input_name().empty()) config.fail(field + ".input_name", "is missing");
  if (state.output_name().empty()) config.fail(field + ".output_name", "is missing");
  if (std::ranges::any_of(state.dims(), [](std::int64_t size) { return size < Extent::kFree; })) {
    config.fail(field + ".dims", "has a negative size other than -1");
  }
  TensorSpec spec = make_spec(config, state.input_name(),
                              dtype_of(config, field, state.data_type()), state.dims());
  add_input(config, field, spec, signature);

  spec.name = state.output_name();
  const std::size_t i = index_of(signature.outputs, spec.name);
  if (i == signature.outputs.size()) {
    signature.outputs.push_back(std::move(spec));
    signature.output_fields.push_back(field);
  } else if (signature.outputs[i].dtype != spec.dtype ||
             !shapes_agree(sizes_of(signature.outputs[i]), sizes_of(spec))) {
    config.fail(field, "gives '{}' another data_type or other dims than {} does", spec.name,
                signature.output_fields[i]);
  }
}

}  // namespace

Signature client_signature(const Config& config) { return declared_tensors(config, false); }

Signature backend_signature(const Config& config) {
  Signature signature = declared_tensors(config, true);
  Dims one;
  one.Add(1);
  for (int i = 0; const ControlInput& control : control_inputs(config)) {
    add_input(config, element_of("sequence_batching.control_input", i++),
              make_spec(config, control.name, control.dtype, one), signature);
  }
  for (int i = 0; i < config->sequence_batching().state_size(); ++i) {
    add_state(config, i, signature);
  }
  return signature;
}

DType dtype_of(const Config& config, const std::string& field, inference::DataType type) {
  const auto* found = std::ranges::find(kTypes, type, &TypePair::first);
  if (found == std::end(kTypes)) {
    config.fail(field + ".data_type", "is missing: expected one such as TYPE_FP32");
  }
  return found->second;
}

inference::DataType data_type_of(DType dtype) {
  return std::ranges::find(kTypes, dtype, &TypePair::second)->first;
}

Shape with_batch_axis(const Config& config, const Dims& dims, std::int64_t rows) {
  Shape shape(dims.begin(), dims.end());
  if (config->max_batch_size() > 0) shape.insert(shape.begin(), rows);
  return shape;
}

Shape sizes_of(const TensorSpec& spec) {
  Shape sizes(spec.shape.size());
  std::ranges::transform(spec.shape, sizes.begin(), &Extent::size);
  return sizes;
}

bool shapes_agree(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](std::int64_t x, std::int64_t y) {
    return x == y || x == Extent::kFree || y == Extent::kFree;
  });
}

std::size_t index_of(const std::vector<TensorSpec>& specs, std::string_view name) {
  return std::ranges::find(specs, name, &TensorSpec::name) - specs.begin();
}

std::string names_of(const std::vector<TensorSpec>& specs) {
  if (specs.empty()) return "none";
  return fmt::format("'{}'", fmt::join(std::views::transform(specs, &TensorSpec::name), "', '"));
}

}  // namespace ingot::server
