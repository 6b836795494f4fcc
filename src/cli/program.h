#pragma once

#include <functional>

namespace CLI {
class App;
}

namespace ingot::cli {

constexpr int kFailure = 1;
constexpr int kWrongCall = 2;

/// Parses the command line, runs `body`, and returns the exit status, having said on stderr what
/// went wrong: kWrongCall for a CLI::ParseError from either, and kFailure for any other exception.
int run_program(CLI::App& app, int argc, const char* const* argv,
                const std::function<void()>& body);

}  // namespace ingot::cli
