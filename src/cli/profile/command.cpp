#include <algorithm>

#include "cli/commands.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/processor.h"
#include "cli/profile/profile.h"
#include "core/log.h"
#include "core/utf8.h"
#include "engine/status.h"
#include "engine/targets.h"
#include "engine/tensor_view.h"
#include "engine/threads.h"
#include "runtime/atomic_write.h"

namespace ingot::cli {
namespace {

using namespace std::chrono_literals;
using Clock = ProfileRecorder::Clock;

void run_once(const Executable& executable, std::span<const Tensor> inputs,
              const ingot_profiler* profiler) {
  std::vector<ingot_input> views(inputs.size());
  std::ranges::transform(inputs, views.begin(), view_of);
  std::vector<ingot_output> outputs(executable.outputs().size());
  const ingot_run_options options = {.size = sizeof options, .profiler = profiler};
  check(ingot_run(executable.handle(), views.data(), views.size(), outputs.data(), outputs.size(),
                  &options));
  for (const ingot_output& output : outputs) ingot_free(output.data);
}

void warm_up(const Executable& executable, std::span<const Tensor> inputs) {
  const auto end = Clock::now() + 100ms;
  do {
    run_once(executable, inputs, nullptr);
  } while (Clock::now() < end);
}

/// The steps between running totals, in seconds and in rising order.
std::vector<double> sorted_steps(const std::vector<Clock::duration>& totals) {
  std::vector<double> steps;
  Clock::duration previous{};
  for (const Clock::duration total : totals) {
    steps.push_back(std::chrono::duration<double>(total - previous).count());
    previous = total;
  }
  std::ranges::sort(steps);
  return steps;
}

Profile measure(const Executable& executable, std::span<const Tensor> inputs, Subject subject) {
  constexpr std::int64_t kLeastRuns = 5;
  constexpr std::int64_t kMostRuns = 1000;
  ProfileRecorder recorder(executable);
  const ProfileRecorder::Total& runs = recorder.runs();
  // The recorder also counts the kernels of training, which do not run here.
  std::vector<std::vector<Clock::duration>> totals(subject.workload.kernels.size());
  std::vector<Clock::duration> other_totals;
  while (runs.calls < kLeastRuns || (runs.calls < kMostRuns && runs.time < 1s)) {
    run_once(executable, inputs, recorder.profiler());
    other_totals.push_back(runs.time);
    for (std::size_t i = 0; i < totals.size(); ++i) {
      totals[i].push_back(recorder.kernels()[i].time);
      other_totals.back() -= totals[i].back();
    }
  }

  Profile profile{std::move(subject)};
  profile.runs = runs.calls;
  profile.other_seconds = sorted_steps(other_totals)[profile.runs / 2];
  for (std::size_t i = 0; i < totals.size(); ++i) {
    const std::vector<double> times = sorted_steps(totals[i]);
    profile.least_seconds += times.front();
    profile.kernels.push_back({profile.workload.kernels[i],
                               recorder.kernels()[i].calls / runs.calls, times[profile.runs / 2]});
    profile.kernel_seconds += profile.kernels.back().seconds;
  }
  if (!executable.device().is_gpu()) {
    profile.roofline = measure_roofline(level_of(executable).vector_bytes, profile.threads);
  }
  return profile;
}

std::string trace(const Executable& executable, std::span<const Tensor> inputs,
                  const Subject& subject) {
  constexpr std::size_t kMostRuns = 5;
  constexpr std::size_t kMostEvents = 200'000;
  ProfileRecorder recorder(executable, kMostEvents);
  run_once(executable, inputs, recorder.profiler());
  const std::size_t events_a_run = recorder.events().size();
  if (recorder.events().back().kernel != INGOT_WHOLE_CALL) {
    log::warning("the trace holds only the first {} calls of kernels", kMostEvents);
  }
  for (std::size_t run = 1; run < std::min(kMostRuns, kMostEvents / events_a_run); ++run) {
    run_once(executable, inputs, recorder.profiler());
  }
  return render_trace(subject, recorder.events());
}

}  // namespace

void profile(const Executable& executable, const std::filesystem::path& model,
             const std::vector<std::string>& inputs, int threads, ProfileFormat format,
             const std::string& output) {
  const std::vector<Tensor> tensors = read_or_make_inputs(executable, inputs);
  warm_up(executable, tensors);
  threads = threads_within(threads);
  const Subject subject{.model = as_utf8(model.filename().string()),
                        .target = std::string(executable.target()),
                        .threads = threads,
                        .processor = processor_of(executable, threads),
                        .workload = describe_workload(executable, tensors)};
  if (format == ProfileFormat::kTable) {
    fmt::print("{}", render_table(measure(executable, tensors, subject)));
    return;
  }
  const std::string text = format == ProfileFormat::kTrace
                               ? trace(executable, tensors, subject)
                               : render_page(measure(executable, tensors, subject));
  check(runtime::write_atomically(output.c_str(), {std::as_bytes(std::span(text))}));
  fmt::print("{}\n", output);
}

}  // namespace ingot::cli
