// What python/ingot/_builder.py wraps. It has already brought each argument into one spelling.
#include "ingot/builder.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/bindings.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ingot::python {
namespace {

using Dimensions = std::vector<Builder::Dimension>;
using Names = std::vector<std::string>;

/// Python ends a stage at the end of a `with`, not when it collects an object.
class OpenStage {
 public:
  // NOLINTNEXTLINE(modernize-make-unique): a Stage cannot be moved.
  OpenStage(Builder& builder, std::int64_t number) : stage_(new auto(builder.stage(number))) {}
  void close() { stage_.reset(); }

 private:
  std::unique_ptr<Builder::Stage> stage_;
};

DType to_dtype(nb::handle dtype, const char* role, const std::string& name) {
  const nb::object empty = nb::module_::import_("numpy").attr("empty")(0, dtype);
  return ArrayView(empty, role, name.c_str(), nullptr).copy().dtype();
}

Builder::Attribute to_attribute(const std::string& name, nb::handle value) {
  using Plain = std::variant<std::int64_t, double, std::string, std::vector<std::int64_t>,
                             std::vector<double>, Names>;
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (nb::isinstance(value, numpy.attr("dtype"))) return to_dtype(value, "attribute", name);
  if (nb::isinstance(value, numpy.attr("ndarray"))) {
    return ArrayView(value, "attribute", name.c_str(), nullptr).copy();
  }
  if (nb::bytes bytes; nb::try_cast(value, bytes)) {
    return Builder::Subgraph{{bytes.c_str(), bytes.size()}};
  }
  return std::visit([](auto plain) { return Builder::Attribute(std::move(plain)); },
                    nb::cast<Plain>(value));
}

std::string add_weight(Builder& builder, const std::string& name, nb::handle value) {
  const ArrayView view(value, "weight", name.c_str(), nullptr);
  const ingot_input array = view.input();
  return builder.weight(
      name, Tensor(static_cast<DType>(array.dtype), Shape(array.dims, array.dims + array.rank),
                   const_cast<void*>(array.data), nullptr));  // NOLINT(*-const-cast)
}

Names add_op(Builder& builder, const std::string& type, const Names& inputs, const nb::dict& given,
             const Builder::Outputs& outputs, const std::string& name) {
  Builder::Attributes attributes;
  for (const auto [key, value] : given) {
    const auto attribute = nb::cast<std::string>(key);
    attributes.emplace(attribute, to_attribute(attribute, value));
  }
  return builder.op_outputs(type, inputs, attributes, outputs, name);
}

template <auto Loss>
std::string add_loss(Builder& builder, const std::string& x, const std::string& target,
                     double scale, Reduction reduction, const std::string& name) {
  return (builder.*Loss)(x, target, {scale, reduction, name});
}

}  // namespace

void bind_builder(nb::module_& module) {
  nb::enum_<Reduction>(module, "Reduction")
      .value("mean", Reduction::kMean)
      .value("sum", Reduction::kSum)
      .value("none", Reduction::kNone);
  nb::class_<OpenStage>(module, "Stage")
      .def(nb::init<Builder&, std::int64_t>(), nb::keep_alive<1, 2>())
      .def("close", &OpenStage::close);
  nb::class_<Builder>(module, "Builder")
      .def(nb::init<std::int64_t>())
      .def("input",
           [](Builder& self, const std::string& name, nb::handle dtype, const Dimensions& shape) {
             return self.input(name, to_dtype(dtype, "input", name), shape);
           })
      .def("weight", add_weight, "name"_a, "value"_a.none())
      .def("op", add_op, "type"_a, "inputs"_a, "attributes"_a, "outputs"_a.none(), "name"_a)
      .def("l1_loss", add_loss<&Builder::l1_loss>)
      .def("mse_loss", add_loss<&Builder::mse_loss>)
      .def("cross_entropy_loss", add_loss<&Builder::cross_entropy_loss>)
      .def(
          "output",
          [](Builder& self, const std::string& name, nb::handle dtype,
             const std::optional<Dimensions>& shape) {
            if (dtype.is_none()) return self.output(name, {}, shape);
            self.output(name, to_dtype(dtype, "output", name), shape);
          },
          "name"_a, "dtype"_a.none(), "shape"_a.none())
      .def("model", [](const Builder& self) {
        const std::vector<std::byte> model = self.model();
        return nb::bytes(model.data(), model.size());
      });
}

}  // namespace ingot::python
