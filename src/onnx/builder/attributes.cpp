#include "onnx/builder/attributes.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <ranges>

#include "core/fail.h"
#include "graph/scalar.h"
#include "onnx/node.h"

namespace ingot::onnx {
namespace {

using Given = Builder::Attribute;
using Message = proto::AttributeProto;
using Reals = std::vector<double>;
using Strings = std::vector<std::string>;

constexpr auto kGivenKinds = std::to_array<std::string_view>(
    {"an integer", "a float", "a string", "a dtype", "an array", "a list of integers",
     "a list of floats", "a list of strings", "a graph"});
static_assert(kGivenKinds.size() == std::variant_size_v<Given>);

bool is_list(const Given& given) {
  const auto* tensor = std::get_if<Tensor>(&given);
  return std::holds_alternative<Integers>(given) || std::holds_alternative<Reals>(given) ||
         std::holds_alternative<Strings>(given) || (tensor != nullptr && !tensor->shape().empty());
}

/// The elements of a list, or of a tensor with at most one axis; a lone value is a list of one.
template <typename T>
std::optional<std::vector<T>> elements_of(const Given& given) {
  if (const auto* one = std::get_if<T>(&given)) return std::vector{*one};
  if (const auto* list = std::get_if<std::vector<T>>(&given)) return *list;
  if (const auto* list = std::get_if<Integers>(&given); list != nullptr && list->empty()) {
    return std::vector<T>();
  }
  if constexpr (std::is_arithmetic_v<T>) {
    const auto* tensor = std::get_if<Tensor>(&given);
    if (tensor != nullptr && tensor->shape().size() <= 1 &&
        is_float(tensor->dtype()) == std::is_floating_point_v<T>) {
      std::vector<T> elements;
      for (std::size_t i = 0; i < tensor->element_count(); ++i) {
        const graph::Scalar element = graph::load(*tensor, i);
        elements.push_back(is_float(element.dtype) ? static_cast<T>(element.real)
                                                   : static_cast<T>(element.integer));
      }
      return elements;
    }
  }
  return {};
}

std::optional<Floats> floats_of(const Given& given, std::string_view name) {
  if (const auto integers = elements_of<std::int64_t>(given)) {
    return Floats(integers->begin(), integers->end());
  }
  const auto reals = elements_of<double>(given);
  if (!reals) return {};
  for (const double real : *reals) {
    if (std::isinf(static_cast<float>(real)) == std::isinf(real)) continue;
    fail(Code::kInvalidArgument, "attribute '{}' is float32, which cannot hold {}", name, real);
  }
  return Floats(reals->begin(), reals->end());
}

/// Such an attribute is an integer to ONNX: the number of an element type.
bool names_a_dtype(std::string_view name) {
  return name == "to" || name.ends_with("type") || name.ends_with("precision");
}

std::optional<DType> dtype_of(const Given& given) {
  if (const auto* dtype = std::get_if<DType>(&given)) return *dtype;
  const auto* text = std::get_if<std::string>(&given);
  for (int number = 0; text != nullptr && number <= proto::TensorProto::DataType_MAX; ++number) {
    const auto dtype = dtype_from_number(number);
    if (dtype && name_of(*dtype) == *text) return dtype;
  }
  return {};
}

template <typename T>
Tensor tensor_from(DType dtype, const std::vector<T>& elements, bool has_axis) {
  Tensor tensor(dtype, has_axis ? Shape{std::ssize(elements)} : Shape{});
  std::ranges::copy(elements, tensor.elements<T>().begin());
  return tensor;
}

std::optional<Tensor> tensor_of(const Given& given, std::string_view name) {
  if (const auto* tensor = std::get_if<Tensor>(&given)) return *tensor;
  if (const auto integers = elements_of<std::int64_t>(given)) {
    return tensor_from(DType::kInt64, *integers, is_list(given));
  }
  const auto floats = floats_of(given, name);
  if (!floats) return {};
  return tensor_from(DType::kFloat32, *floats, is_list(given));
}

void write_attribute(const Given& given, const AttributeSpec& spec, Message& message) {
  const auto expect = [&](auto value, std::string_view kind) {
    if (value) return *std::move(value);
    fail(Code::kInvalidArgument, "attribute '{}' must be {}, but is {}", spec.name, kind,
         kGivenKinds.at(given.index()));
  };
  const auto expect_one = [&](auto list, std::string_view kind) {
    if (is_list(given)) list.reset();
    return expect(std::move(list), kind).front();
  };
  message.set_name(std::string(spec.name));
  message.set_type(spec.type);
  switch (spec.type) {
    case Message::INT:
      if (const auto dtype = dtype_of(given); dtype && names_a_dtype(spec.name)) {
        return message.set_i(static_cast<std::int64_t>(*dtype));
      }
      return message.set_i(expect_one(elements_of<std::int64_t>(given),
                                      names_a_dtype(spec.name) ? "a dtype" : "an integer"));
    case Message::FLOAT:
      return message.set_f(expect_one(floats_of(given, spec.name), "a float"));
    case Message::STRING:
      return message.set_s(expect_one(elements_of<std::string>(given), "a string"));
    case Message::INTS:
      for (const auto each : expect(elements_of<std::int64_t>(given), "a list of integers")) {
        message.add_ints(each);
      }
      return;
    case Message::FLOATS:
      for (const float each : expect(floats_of(given, spec.name), "a list of floats")) {
        message.add_floats(each);
      }
      return;
    case Message::STRINGS:
      for (const auto& each : expect(elements_of<std::string>(given), "a list of strings")) {
        message.add_strings(each);
      }
      return;
    case Message::TENSOR:
      return write_tensor(expect(tensor_of(given, spec.name), "an array"), *message.mutable_t());
    case Message::GRAPH:
      if (message.mutable_g()->ParseFromString(
              expect(std::get_if<Builder::Subgraph>(&given), "a graph").bytes)) {
        return;
      }
      fail(Code::kInvalidArgument, "attribute '{}' is not an ONNX GraphProto", spec.name);
    default:
      fail(Code::kUnsupported, "attribute '{}' is a {}, which the builder cannot write", spec.name,
           Message::AttributeType_Name(spec.type));
  }
}

}  // namespace

void write_attributes(const Builder::Attributes& attributes, const Signature& signature,
                      proto::NodeProto& node) {
  for (const auto& [name, given] : attributes) {
    const auto spec = std::ranges::find(signature.attributes, name, &AttributeSpec::name);
    if (spec != signature.attributes.end()) {
      write_attribute(given, *spec, *node.add_attribute());
      continue;
    }
    const auto inputs = signature.inputs.formal;
    if (const auto input = std::ranges::find(inputs, name, &OperandSpec::name);
        input != inputs.end()) {
      fail(Code::kInvalidArgument,
           "'{}' is not an attribute in this opset, but input {}. Pass a tensor, such as a weight",
           name, input - inputs.begin());
    }
    std::vector<std::string_view> names;
    for (const AttributeSpec& each : signature.attributes) names.push_back(each.name);
    fail(Code::kInvalidArgument, "there is no attribute {:?}. It has {}", name,
         names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  for (const AttributeSpec& spec : signature.attributes) {
    if (!spec.required || find_attribute(node, spec.name) != nullptr) continue;
    fail(Code::kInvalidArgument, "attribute '{}' is missing", spec.name);
  }
  // Its value is a number, which ONNX wants as a vector of one.
  if (signature.name == "ConstantOfShape" && node.attribute_size() == 1) {
    proto::TensorProto& value = *node.mutable_attribute(0)->mutable_t();
    if (value.dims().empty()) value.add_dims(1);
  }
}

void write_tensor(const Tensor& tensor, proto::TensorProto& message) {
  message.set_data_type(static_cast<int>(tensor.dtype()));
  for (const std::int64_t extent : tensor.shape()) message.add_dims(extent);
  message.mutable_raw_data()->assign(reinterpret_cast<const char*>(tensor.data()),
                                     tensor.byte_size());
}

}  // namespace ingot::onnx
