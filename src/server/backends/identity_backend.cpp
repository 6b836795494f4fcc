#include "server/backends/identity_backend.h"

#include <algorithm>
#include <chrono>
#include <string_view>
#include <thread>
#include <utility>

#include "core/fail.h"
#include "core/parse_whole.h"
#include "server/model.h"
#include "server/observability/statistics.h"

namespace ingot::server {
namespace {

/// Where an output comes from.
struct Source {
  std::size_t input = 0;
  /// For a request that wants the output and leaves the input out.
  std::string complaint;
};

class IdentityBackend final : public Backend {
 public:
  IdentityBackend(std::vector<Source> sources, std::chrono::milliseconds delay)
      : sources_(std::move(sources)), delay_(delay) {}

  void execute(std::span<Job> batch, int /*threads*/) override {
    const Clock::time_point start = Clock::now();
    std::this_thread::sleep_for(delay_);
    std::vector<Response> responses;
    responses.reserve(batch.size());
    std::int64_t rows = 0;
    bool succeeded = false;
    for (const Job& job : batch) {
      if (responses.emplace_back(answer(job.request())).error) continue;
      rows += rows_of(job.request());
      succeeded = true;
    }
    const Clock::time_point end = Clock::now();
    const ExecutionTimes times{.start = start, .inputs_ready = start, .computed = end, .end = end};
    if (succeeded) batch[0].request().model->statistics->count_execution(rows, times);
    for (std::size_t i = 0; i < batch.size(); ++i) {
      responses[i].times = times;
      batch[i].respond(std::move(responses[i]));
    }
  }

 private:
  [[nodiscard]] Response answer(const Request& request) const {
    Response response;
    response.outputs.reserve(request.outputs.size());
    for (const std::size_t index : request.outputs) {
      const Source& source = sources_[index];
      if (!response.outputs.emplace_back(request.inputs[source.input])) {
        return {.error = Error(Code::kInvalidArgument, source.complaint)};
      }
    }
    return response;
  }

  /// One for each output.
  const std::vector<Source> sources_;
  const std::chrono::milliseconds delay_;
};

Source source_of(const TensorSpec& output, const std::vector<TensorSpec>& inputs) {
  constexpr std::string_view kPrefix = "OUTPUT";
  if (!output.name.starts_with(kPrefix)) {
    fail(Code::kInvalidArgument,
         "output '{}': the identity backend returns INPUT<n> as OUTPUT<n>. Name it so, such as "
         "OUTPUT0",
         output.name);
  }
  const std::string name = "INPUT" + output.name.substr(kPrefix.size());
  const auto input = std::ranges::find(inputs, name, &TensorSpec::name);
  if (input == inputs.end()) {
    fail(Code::kInvalidArgument,
         "output '{}': the identity backend needs an input '{}' for it. Add that, or remove the "
         "output",
         output.name, name);
  }
  const auto admits = [](const Extent& declared, const Extent& given) {
    return declared.size == Extent::kFree || declared.size == given.size;
  };
  if (output.dtype != input->dtype || !std::ranges::equal(output.shape, input->shape, admits)) {
    fail(Code::kInvalidArgument,
         "output '{}' is {} {}, but the identity backend returns input '{}', which is {} {}. Give "
         "both the same data_type and dims",
         output.name, name_of(output.dtype), to_string(output.shape), name, name_of(input->dtype),
         to_string(input->shape));
  }
  return {.input = static_cast<std::size_t>(input - inputs.begin()),
          .complaint = fmt::format("output '{}' is a copy of input '{}', which the request leaves "
                                   "out. Give that input, or ask only for other outputs",
                                   output.name, name)};
}

std::chrono::milliseconds take_delay(std::map<std::string, std::string>& parameters) {
  const auto parameter = parameters.extract("execute_delay_ms");
  if (parameter.empty()) return {};
  const std::string& text = parameter.mapped();
  std::uint32_t count = 0;
  if (!parse_whole(text, count)) {
    fail(Code::kInvalidArgument,
         "parameter 'execute_delay_ms' is '{}'. Give a whole number of milliseconds", text);
  }
  return std::chrono::milliseconds(count);
}

}  // namespace

std::shared_ptr<Backend> load_identity_backend(const BackendSetup& setup) {
  std::vector<Source> sources;
  sources.reserve(setup.outputs.size());
  for (const TensorSpec& output : setup.outputs) sources.push_back(source_of(output, setup.inputs));
  return std::make_shared<IdentityBackend>(std::move(sources), take_delay(setup.parameters));
}

}  // namespace ingot::server
