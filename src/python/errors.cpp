#include "ingot/error.h"
#include "python/bindings.h"
#include "python/text.h"

namespace nb = nanobind;

namespace ingot::python {

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void*) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      const nb::module_ errors = nb::module_::import_("ingot._errors");
      const nb::object raised =
          error.code() == Code::kInvalidArgument
              ? errors.attr("InvalidArgument")(to_str(error.what()))
              : errors.attr("Error")(to_str(error.what()), to_str(name_of(error.code())));
      PyErr_SetObject(raised.type().ptr(), raised.ptr());
    }
  });
}

}  // namespace ingot::python
