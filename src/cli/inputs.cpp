#include "cli/inputs.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <random>

#include "cli/npy_tensor.h"
#include "engine/status.h"
#include "runtime/executable.h"
#include "runtime/tool/tensor_files.h"

namespace ingot::cli {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& strings) {
  std::vector<const char*> pointers(strings.size());
  std::ranges::transform(strings, pointers.begin(), &std::string::c_str);
  return pointers;
}

/// Floats lie in [0.5, 1): inside the domain of most functions, and never subnormal.
std::uint64_t made_up_bits(DType dtype, std::uint64_t noise) {
  switch (dtype) {
    case DType::kFloat16:
      return 0x3800 | noise >> 54;
    case DType::kBFloat16:
      return 0x3F00 | noise >> 57;
    case DType::kFloat32:
      return 0x3F00'0000 | noise >> 41;
    case DType::kFloat64:
      return 0x3FE0'0000'0000'0000 | noise >> 12;
    default:
      return 1;
  }
}

Tensor make_input(const TensorSpec& spec, const std::map<std::string, std::int64_t>& sizes) {
  Shape shape;
  for (const Extent& extent : spec.shape) {
    const auto known = sizes.find(extent.name);
    const std::int64_t free_size = known == sizes.end() ? 1 : known->second;
    shape.push_back(extent.size == Extent::kFree ? free_size : extent.size);
  }
  Tensor tensor(spec.dtype, shape);
  std::mt19937_64 random;  // NOLINT(bugprone-random-generator-seed): every run times the same work.
  const std::size_t size = size_of(spec.dtype);
  for (std::size_t offset = 0; offset < tensor.byte_size(); offset += size) {
    const std::uint64_t bits = made_up_bits(spec.dtype, random());
    std::memcpy(tensor.data() + offset, &bits, size);
  }
  return tensor;
}

}  // namespace

std::vector<Tensor> read_inputs(const Executable& executable,
                                const std::vector<std::string>& arguments) {
  runtime::Array<runtime::NpyArray> arrays;
  check(runtime::read_inputs(c_strings(arguments), executable.handle()->inputs, arrays));
  std::vector<Tensor> tensors;
  for (runtime::NpyArray& array : arrays) tensors.push_back(to_tensor(std::move(array)));
  return tensors;
}

std::vector<Tensor> read_or_make_inputs(const Executable& executable,
                                        const std::vector<std::string>& arguments) {
  const std::vector<TensorSpec>& specs = executable.inputs();
  runtime::Array<runtime::NpyArray> arrays;
  check(runtime::read_named_files(c_strings(arguments), executable.handle()->inputs, "input",
                                  arrays));
  std::map<std::string, std::int64_t> sizes;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    for (int axis = 0; axis < std::min<std::ptrdiff_t>(arrays[i].rank, std::ssize(specs[i].shape));
         ++axis) {
      const std::string& name = specs[i].shape[axis].name;
      if (!name.empty()) sizes.emplace(name, arrays[i].dims[axis]);
    }
  }
  std::vector<Tensor> tensors;
  tensors.reserve(specs.size());
  for (std::size_t i = 0; i < specs.size(); ++i) {
    tensors.push_back(arrays[i].dtype != 0 ? to_tensor(std::move(arrays[i]))
                                           : make_input(specs[i], sizes));
  }
  return tensors;
}

}  // namespace ingot::cli
