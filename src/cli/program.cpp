#include "cli/program.h"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cstdio>

#include "engine/file.h"

namespace ingot::cli {

int run_program(CLI::App& app, int argc, const char* const* argv,
                const std::function<void()>& body) {
  try {
    app.parse(argc, argv);
    body();
    if (std::fflush(stdout) != 0) fail_with_errno("write", "standard output");
    return 0;
  } catch (const CLI::Success& success) {
    return app.exit(success);
  } catch (const CLI::ParseError& error) {
    const auto chosen = app.get_subcommands();
    fmt::print(stderr, "{0}: {1}\nSee `{0}{2} --help`.\n", app.get_name(), error.what(),
               chosen.empty() ? "" : " " + chosen[0]->get_name());
    return kWrongCall;
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}: {}\n", app.get_name(), error.what());
    return kFailure;
  }
}

}  // namespace ingot::cli
