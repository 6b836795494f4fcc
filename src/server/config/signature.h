// A configuration's tensors as TensorSpecs, with the batch axis that its dims leave out.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "ingot/tensor.h"
#include "server/config/config.h"

namespace ingot::server {

using Dims = google::protobuf::RepeatedField<std::int64_t>;

struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  /// The field that declares each.
  std::vector<std::string> input_fields;
  std::vector<std::string> output_fields;
};

Signature client_signature(const Config& config);
/// After `reshape`, and with a sequence's controls and states, as a Request numbers them.
Signature backend_signature(const Config& config);

/// Throws if the `data_type` of `field` is missing.
DType dtype_of(const Config& config, const std::string& field, inference::DataType type);
inference::DataType data_type_of(DType dtype);

/// `dims`, after an axis of `rows` if the model has a batch axis.
Shape with_batch_axis(const Config& config, const Dims& dims, std::int64_t rows);
Shape sizes_of(const TensorSpec& spec);
/// Whether the ranks are equal, and the sizes wherever both are fixed.
bool shapes_agree(const Shape& a, const Shape& b);

/// The index of the one with that name, or else the size.
std::size_t index_of(const std::vector<TensorSpec>& specs, std::string_view name);
/// Such as "'a', 'b'".
std::string names_of(const std::vector<TensorSpec>& specs);

}  // namespace ingot::server
