// An input is what a worker sends once it has started, and has been given a batch with the keys 1
// and 2, of which the second is decoupled.
//
// Each line is a frame: its JSON, and perhaps a zero byte and its payload. In the JSON, $ stands
// for the id of the worker's segment. A line that begins with ! is sent as it is, without a header.
#include <sys/socket.h>

#include <array>
#include <string>

#include "fixture.h"
#include "server/backends/python/link.h"
#include "server/protocol/service.h"

namespace ingot::server::fuzzing {
namespace {

/// All of it must fit in the socket, since nothing reads meanwhile.
constexpr std::size_t kMostBytes = 32 << 10;

std::string frame_of(std::string_view json, std::string_view payload) {
  const FrameHeader header{.json_size = static_cast<std::uint32_t>(json.size()),
                           .payload_size = static_cast<std::uint32_t>(payload.size())};
  return std::string(reinterpret_cast<const char*>(&header), sizeof(header))
      .append(json)
      .append(payload);
}

std::string frames_of(std::string_view lines, std::uint64_t segment) {
  std::string bytes;
  while (!lines.empty()) {
    std::string_view line = take_until(lines, '\n');
    if (line.starts_with('!')) {
      bytes += line.substr(1);
      continue;
    }
    std::string json;
    for (const char c : take_until(line, '\0')) {
      json += c == '$' ? std::to_string(segment) : std::string(1, c);
    }
    bytes += frame_of(json, line);
  }
  return bytes;
}

void send_all(const File& socket, std::string_view bytes) {
  require(send(socket.descriptor(), bytes.data(), bytes.size(), MSG_DONTWAIT) == std::ssize(bytes),
          "the socket takes the input");
}

Job job_for(std::string_view model, const Tensor& input, int& finals) {
  RequestBuilder builder = builder_for(model);
  builder.set_input(builder.declare_input("x", "INT32", input.shape(), {}), input);
  return {std::move(builder).finish().request,
          [&finals](const Request& request, const Response& response) {
            require(finals == 0, "nothing follows a final response");
            finals += response.final;
            require(response.outputs.empty() ||
                        (!response.error && response.outputs.size() == request.outputs.size()),
                    "a response has an error, or a place for each output");
            for (const std::optional<Tensor>& output : response.outputs) {
              if (output) check(*output);
            }
          }};
}

void run(std::string_view lines) {
  // Ids count up, so the next is the one that the link makes.
  const std::string bytes = frames_of(lines, Segment(1).id() + 1);
  if (bytes.size() > kMostBytes) return;

  const std::vector<TensorSpec>& specs = service().repository.find("vector", "")->inputs;
  const InstanceContext context{
      .inputs = specs, .outputs = specs, .service = &service(), .paces_streams = true};
  std::array finals = {0, 0};
  auto [ours, workers] = socket_pair();
  Link link(context, {.socket = std::move(ours)});
  send_all(workers, frame_of(R"({"type":"started"})", ""));
  link.start(Link::start_order("model.py"), {}, [] {});

  // The first is too large for a frame, and so is lent as block 1.
  static std::array<std::int32_t, kMostInlineBytes / 2> zeros;
  std::array batch = {
      job_for("vector", {DType::kInt32, {std::ssize(zeros)}, zeros.data(), nullptr}, finals[0]),
      job_for("stream", {DType::kInt32, {2}, zeros.data(), nullptr}, finals[1])};
  send_all(workers, bytes);
  shutdown(workers.descriptor(), SHUT_WR);
  link.execute(batch, {});
  link.await_end({});
  require(finals == std::array{1, 1}, "each request is answered once the worker has ended");
}

}  // namespace
}  // namespace ingot::server::fuzzing

int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  ingot::server::fuzzing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
