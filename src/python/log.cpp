#include "core/log.h"

#include <cstdlib>

#include "python/bindings.h"
#include "python/gil.h"
#include "python/text.h"

namespace nb = nanobind;

namespace ingot::python {
namespace {

/// logging.DEBUG and so on, with one above CRITICAL for kOff.
int python_level(log::Level level) {
  return level == log::Level::kOff ? 60 : 10 * (static_cast<int>(level) + 1);
}

nb::object logger() { return nb::module_::import_("logging").attr("getLogger")("ingot"); }

void forward(log::Level level, std::string_view message) {
  const HeldGil gil;
  try {
    logger().attr("log")(python_level(level), "%s", to_str(message));
  } catch (nb::python_error& error) {
    // Python runs signal handlers wherever it happens to be, but Ctrl-C is for our caller.
    if (error.matches(PyExc_KeyboardInterrupt)) {
      PyErr_SetInterrupt();
    } else {
      error.discard_as_unraisable("the ingot logger");
    }
  }
}

}  // namespace

void bind_log() {
  // Python's logging filters, unless INGOT_LOG_LEVEL has a say; then that is the logger's level.
  log::redirect(forward);
  log::set_default_level(log::Level::kDebug);
  if (const char* text = std::getenv("INGOT_LOG_LEVEL"); text != nullptr && text[0] != '\0') {
    logger().attr("setLevel")(python_level(log::level()));
  }
  nb::module_::import_("atexit").attr("register")(nb::cpp_function([] {
    log::set_default_level(log::Level::kWarning);
    log::redirect(nullptr);
  }));
}

}  // namespace ingot::python
