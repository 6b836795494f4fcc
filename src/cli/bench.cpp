#include <algorithm>
#include <chrono>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/processor.h"
#include "engine/threads.h"

namespace ingot::cli {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

/// Milliseconds for each run, sorted. Runs until both minimums are met.
std::vector<double> time_runs(const Executable& executable, const std::vector<Tensor>& inputs,
                              std::size_t least_runs, Clock::duration least_time) {
  std::vector<double> times;
  for (const auto end = Clock::now() + least_time;
       times.size() < least_runs || Clock::now() < end;) {
    const auto start = Clock::now();
    static_cast<void>(executable.run(inputs));
    times.push_back(std::chrono::duration<double, std::milli>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times;
}

}  // namespace

void bench(const Executable& executable, const std::vector<std::string>& inputs, int threads,
           bool as_json) {
  const std::vector<Tensor> tensors = read_or_make_inputs(executable, inputs);
  time_runs(executable, tensors, 1, 100ms);  // To warm up.
  const std::vector<double> times = time_runs(executable, tensors, 5, 1s);
  const auto percentile = [&](std::size_t rank) { return times[times.size() * rank / 100]; };
  threads = threads_within(threads);

  if (as_json) {
    Json shapes = Json::object();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      shapes[executable.inputs()[i].name] = tensors[i].shape();
    }
    print_json({{"target", executable.target()},
                {"device", to_string(executable.device())},
                {"threads", threads},
                {"inputs", shapes},
                {"runs", times.size()},
                {"min_ms", percentile(0)},
                {"median_ms", percentile(50)},
                {"p90_ms", percentile(90)},
                {"p99_ms", percentile(99)}});
    return;
  }
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    fmt::print("{}: {}[{}]\n", printable(executable.inputs()[i].name), name_of(tensors[i].dtype()),
               fmt::join(tensors[i].shape(), ", "));
  }
  fmt::print("{} runs on {}, {}{}\n", times.size(), processor_of(executable, threads),
             executable.target(),
             executable.device().is_gpu() ? "; each copies its inputs and outputs" : "");
  fmt::print("median {:.4g} ms   min {:.4g} ms   p90 {:.4g} ms   p99 {:.4g} ms\n", percentile(50),
             percentile(0), percentile(90), percentile(99));
}

}  // namespace ingot::cli
