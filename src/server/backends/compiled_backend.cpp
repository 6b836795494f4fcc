#include "server/backends/compiled_backend.h"

#include <algorithm>

namespace ingot::server {
namespace {

std::int64_t rows_of(const Job& job) { return job.request().inputs[0].shape()[0]; }

std::vector<Tensor> join_inputs(std::span<const Job> batch, std::int64_t rows) {
  std::vector<Tensor> joined;
  for (const Tensor& like : batch[0].request().inputs) {
    const std::size_t index = joined.size();
    Shape shape = like.shape();
    shape[0] = rows;
    std::byte* next = joined.emplace_back(like.dtype(), std::move(shape)).data();
    for (const Job& job : batch) {
      const Tensor& part = job.request().inputs[index];
      next = std::copy_n(part.data(), part.byte_size(), next);
    }
  }
  return joined;
}

}  // namespace

void CompiledBackend::execute(std::span<Job> batch, int threads) {
  std::vector<Response> joined;
  if (batch.size() > 1) joined = run_joined(batch, threads);
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i].respond(joined.empty() ? run_alone(batch[i].request(), threads)
                                    : std::move(joined[i]));
  }
}

Response CompiledBackend::run_alone(const Request& request, int threads) const {
  Response response{.error = reason_to_skip(request, Clock::now())};
  if (response.error) return response;
  try {
    const std::vector<Tensor> outputs =
        run_(request.inputs, {.threads = threads, .cancel = request.cancellation.flag()});
    for (const std::size_t index : request.outputs) response.outputs.push_back(outputs[index]);
    return response;
  } catch (...) {
    return {.error = current_error()};
  }
}

std::vector<Response> CompiledBackend::run_joined(std::span<const Job> batch, int threads) const {
  std::int64_t rows = 0;
  for (const Job& job : batch) rows += rows_of(job);
  try {
    const std::vector<Tensor> outputs = run_(join_inputs(batch, rows), {.threads = threads});
    const auto has_the_rows = [&](const Tensor& output) {
      return !output.shape().empty() && output.shape()[0] == rows;
    };
    if (!std::ranges::all_of(outputs, has_the_rows)) return {};

    std::vector<Response> responses(batch.size());
    std::int64_t first = 0;
    for (std::size_t i = 0; i < batch.size(); ++i) {
      for (const std::size_t index : batch[i].request().outputs) {
        responses[i].outputs.push_back(outputs[index].rows(first, rows_of(batch[i])));
      }
      first += rows_of(batch[i]);
    }
    return responses;
  } catch (const std::exception&) {
    // Whoever caused it meets the error again when run alone.
    return {};
  }
}

}  // namespace ingot::server
