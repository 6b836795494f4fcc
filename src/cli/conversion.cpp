#include "cli/conversion.h"

#include <fmt/ranges.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <nlohmann/json.hpp>

#include "cli/interpreter.h"
#include "core/fail.h"

namespace ingot::cli {
namespace {

using nlohmann::json;

std::string encode_request(const ConversionSettings& conversion, const CompileOptions& options,
                           const CompileSettings& settings) {
  json constants = json::object();
  for (const auto& [name, tensor] : options.constants) {
    const std::span bytes(reinterpret_cast<const unsigned char*>(tensor.data()),
                          tensor.byte_size());
    constants[name] = {{"dtype", name_of(tensor.dtype())},
                       {"shape", tensor.shape()},
                       {"bytes", fmt::format("{:02x}", fmt::join(bytes, ""))}};
  }
  const int threads = settings.load.threads;
  const json request = {{"dims", options.dims},
                        {"shapes", options.shapes},
                        {"constants", constants},
                        {"options", options.options},
                        {"cache", settings.cache},
                        {"threads", threads == 0 ? json() : json(threads)},
                        {"allow_code", conversion.allow_code},
                        {"verify", conversion.verify}};
  return request.dump(-1, ' ', false, json::error_handler_t::replace) + '\n';
}

/// Returns what comes back up to a newline, or less if Python ends first.
std::string ask(const File& channel, std::string_view request) {
  while (!request.empty()) {
    const ssize_t count = TEMP_FAILURE_RETRY(
        send(channel.descriptor(), request.data(), request.size(), MSG_NOSIGNAL));
    if (count < 0) return {};
    request.remove_prefix(count);
  }
  std::string reply;
  std::array<char, 4096> buffer = {};
  while (!reply.ends_with('\n')) {
    const ssize_t count =
        TEMP_FAILURE_RETRY(recv(channel.descriptor(), buffer.data(), buffer.size(), 0));
    if (count <= 0) break;
    reply.append(buffer.data(), count);
  }
  return reply;
}

}  // namespace

Conversion::Conversion(const std::filesystem::path& model, const ConversionSettings& conversion,
                       const CompileOptions& options, const CompileSettings& settings) {
  std::vector<std::string> arguments = conversion.example;
  arguments.insert(arguments.begin(), model);
  const PythonCommand command = python_command("ingot._convert", arguments);

  std::array<int, 2> ends = {};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_with_errno("start", command.program);
  }
  channel_.emplace(ends[0], "the converter");
  {
    const File theirs(ends[1], "the converter");
    const File nothing("/dev/null");
    // Whatever a framework prints is a message, not a result.
    python_.emplace(
        command.program,
        std::array{nothing.descriptor(), STDERR_FILENO, STDERR_FILENO, theirs.descriptor()},
        command.arguments);
  }

  const json reply = json::parse(ask(*channel_, encode_request(conversion, options, settings)),
                                 nullptr, /*allow_exceptions=*/false);
  if (reply.contains("model")) {
    onnx_ = reply["model"].get<std::string>();
    return;
  }
  const int status = finish();
  if (reply.contains("error")) {
    fail(Code::kInvalidArgument, "{}", reply["error"].get<std::string>());
  }
  fail(Code::kInternal, "cannot convert '{}': Python ended with {} {}", model.string(),
       WIFSIGNALED(status) ? "signal" : "status",
       WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

int Conversion::finish() {
  channel_.reset();
  return python_ ? python_->wait() : 0;
}

}  // namespace ingot::cli
