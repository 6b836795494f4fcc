// What python/ingot/_session.py wraps.
#include "ingot/session.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "engine/progress_bar.h"
#include "python/bindings.h"
#include "python/gil.h"
#include "python/log.h"
#include "python/step_io.h"
#include "python/text.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ingot::python {
namespace {

using Path = std::filesystem::path;

/// Of the compilation that this thread waits for.
thread_local std::optional<ProgressBar> progress_bar;

void show_progress(std::string_view stage, double fraction) {
  if (!progress_bar) progress_bar.emplace();
  progress_bar->show(stage, fraction);
  check_signals();
}

/// Calls a method of a session, any of which may compile.
auto without_gil(const auto& method) {
  struct BarEraser {
    ~BarEraser() { progress_bar.reset(); }
  };
  try {
    const DirectLog direct;
    const ReleasedGil released;
    const BarEraser eraser;
    return method();
  } catch (const Interruption& interruption) {
    interruption.rethrow_cause();
  }
}

void run(InferenceSession& session, const auto& bound) {
  without_gil([&] {
    session.prepare();
    progress_bar.reset();
    session.run(bound.io(), check_signals);
  });
}

void construct(InferenceSession* self, nb::handle model, const DataFlow& flow,
               std::vector<std::string> targets, std::map<std::string, std::int64_t> dims,
               std::map<std::string, Shape> shapes, std::map<std::string, std::string> switches,
               bool cache, const std::optional<Path>& cache_dir, int threads,
               const std::optional<Path>& profile_dir) {
  const CompileOptions options = {.targets = std::move(targets),
                                  .dims = std::move(dims),
                                  .shapes = std::move(shapes),
                                  .options = std::move(switches)};
  const SessionSettings settings = {
      .compile = {.cache = cache,
                  .cache_dir = cache_dir.value_or(""),
                  .progress = show_progress,
                  .load = {.threads = threads, .allow_foreign = true}},
      .profile_dir = profile_dir.value_or("")};
  if (nb::bytes bytes; nb::try_cast(model, bytes)) {
    const std::span contents(static_cast<const std::byte*>(bytes.data()), bytes.size());
    new (self) InferenceSession(contents, flow, options, settings);
  } else {
    new (self) InferenceSession(nb::cast<Path>(model), flow, options, settings);
  }
}

nb::dict init_anchor_arrays(InferenceSession& self) {
  nb::dict arrays;
  for (const auto& [name, tensor] : without_gil([&] { return self.init_anchor_arrays(); })) {
    arrays[to_str(name)] = to_array(tensor);
  }
  return arrays;
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<Anchor>(module, "Anchor")
      .def(nb::init<std::string_view>())
      .def_static("every", [](std::int64_t n) { return Anchor(EveryN(n)); });

  nb::class_<DataFlow>(module, "DataFlow")
      .def(nb::init<std::int64_t, std::map<std::string, Anchor>>())
      .def("__str__", [](const DataFlow& self) { return to_string(self); });

  using Session = InferenceSession;
  nb::class_<Session>(module, "InferenceSession")
      .def("__init__", construct, "model"_a, "data_flow"_a, nb::kw_only(), "targets"_a, "dims"_a,
           "shapes"_a, "options"_a, "cache"_a, "cache_dir"_a.none(), "threads"_a,
           "profile_dir"_a.none())
      .def("prepare", [](Session& self) { without_gil([&] { self.prepare(); }); })
      .def("compile_and_export",
           [](Session& self, const Path& path) {
             without_gil([&] { self.compile_and_export(path); });
           })
      .def(
          "load_executable",
          [](Session& self, const Path& path) { without_gil([&] { self.load_executable(path); }); })
      .def_prop_ro("from_cache", &Session::from_cache)
      .def("report",
           [](Session& self) { return to_str(without_gil([&] { return self.report(); })); })
      .def("init_anchor_arrays", init_anchor_arrays)
      .def("run_arrays", [](Session& self, const nb::dict& inputs,
                            const nb::dict& anchors) { run(self, BoundArrays(inputs, anchors)); })
      .def("run_callbacks", [](Session& self, nb::handle input, nb::handle input_complete,
                               nb::handle output, nb::handle output_complete, bool prefetch) {
        run(self, BoundCallbacks(input, input_complete, output, output_complete, prefetch));
      });
}

}  // namespace ingot::python
