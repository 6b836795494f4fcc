// What python/ingot/_server.py wraps.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "embedded/embedded_server.h"
#include "python/server/bindings.h"
#include "python/server/functions.h"
#include "python/text.h"
#include "server/config/text.h"

namespace nb = nanobind;
using namespace nb::literals;

namespace ingot::python {
namespace {

using Path = std::filesystem::path;
using Seconds = std::chrono::duration<double>;
using Stop = std::shared_future<void>;

bool is_ready(const auto& future, auto time) {
  return future.wait_for(time) == std::future_status::ready;
}

/// Waits for the change that `begin` starts, and interrupts it if a signal handler raises.
void carry_out(const auto& begin) {
  std::stop_source interruption;
  std::future<void> change = begin(interruption.get_token());
  try {
    wait_interruptibly([&](auto time) { return is_ready(change, time); });
  } catch (const nb::python_error&) {
    interruption.request_stop();
    // Time to end a compiler and tidy the cache. A function that is warming up may never end.
    const ReleasedGil released;
    change.wait_for(std::chrono::seconds(1));
    throw;
  }
  change.get();
}

void add(EmbeddedServer& self, NewModel model) {
  carry_out([&](std::stop_token token) { return self.add(std::move(model), std::move(token)); });
}

decltype(NewModel::source) source_of(nb::handle model) {
  if (nb::bytes bytes; nb::try_cast(model, bytes)) {
    const auto* data = static_cast<const std::byte*>(bytes.data());
    return std::vector(data, data + bytes.size());
  }
  if (nb::isinstance<nb::str>(model)) return nb::cast<Path>(model);
  return *static_cast<const Executable*>(nb::cast<nb::capsule>(model.attr("_capsule")()).data());
}

void construct(EmbeddedServer* self, const nb::list& keywords, const Path& python) {
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const nb::handle pair : keywords) {
    const auto value = nb::cast<nb::bytes>(pair[1]);
    pairs.emplace_back(nb::cast<std::string>(pair[0]), std::string(value.c_str(), value.size()));
  }
  const ReleasedGil released;
  new (self) EmbeddedServer(pairs, python);
}

bool wait_for_stop(const Stop& stop, std::optional<double> timeout) {
  const auto start = server::Clock::now();
  wait_interruptibly([&](auto time) {
    return is_ready(stop, time) || (timeout && server::Clock::now() - start >= Seconds(*timeout));
  });
  return is_ready(stop, Seconds(0));
}

}  // namespace

void bind_control(nb::module_& module) {
  nb::class_<Stop>(module, "Stop").def("wait", wait_for_stop, "timeout"_a = nb::none());

  using Server = EmbeddedServer;
  nb::class_<Server>(module, "Server")
      .def("__init__", construct)
      .def("start",
           [](Server& self) {
             carry_out([&](std::stop_token token) { return self.start(std::move(token)); });
           })
      .def(
          "stop",
          [](Server& self, std::optional<double> grace) {
            if (!grace) return self.stop();
            return self.stop(std::chrono::round<std::chrono::milliseconds>(Seconds(*grace)));
          },
          "grace"_a = nb::none())
      .def("stopped", &Server::stopped)
      .def("is_alive", &Server::is_alive)
      .def("port", &Server::port)
      .def("bind",
           [](Server& self, const std::string& name, std::int64_t version,
              const std::string& config, nb::list instances, bool strict) {
             add(self, {name, version, config, function_loader(std::move(instances), strict)});
           })
      .def(
          "add",
          [](Server& self, const std::string& name, std::int64_t version,
             const std::optional<std::string>& config, nb::handle model,
             const std::map<std::string, std::int64_t>& dims,
             const std::map<std::string, std::string>& options) {
            add(self,
                {name, version, config, source_of(model), {.dims = dims, .options = options}});
          },
          "name"_a, "version"_a, "config"_a.none(), "model"_a, "dims"_a, "options"_a)
      .def("add_repository",
           [](Server& self, const Path& folder) {
             carry_out([&](std::stop_token token) {
               return self.add_repository(folder, std::move(token));
             });
           })
      .def(
          "config_json",
          [](const Server& self, std::string_view name, nb::handle version) {
            return to_str(self.config_json(name, version_text(version)));
          },
          "name"_a, "version"_a.none());

  module.def("config_text", server::config_to_text, "json"_a);
}

}  // namespace ingot::python
