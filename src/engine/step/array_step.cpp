// A step over StepIO.
#include <algorithm>
#include <chrono>
#include <deque>
#include <optional>

#include "core/fail.h"
#include "engine/step/checks.h"
#include "engine/step/lanes.h"
#include "engine/step/step.h"
#include "engine/step/sum.h"

namespace ingot::step {
namespace {

// Joined batches fill the kernels' tiles and share a call's fixed cost. Beyond these sizes, they
// would only need a larger arena.
constexpr std::int64_t kMostJoinedRows = 192;
constexpr std::size_t kMostJoinedBytes = std::size_t{128} << 10;
// Kernels this short gain nothing from threads, but whole batches can go to different ones.
constexpr std::chrono::microseconds kLongestBatchInALane(20);
constexpr std::int64_t kTimedBatches = 16;
constexpr std::int64_t kFewestBatchesALane = 256;

void check_names(std::string_view role, const std::vector<TensorSpec>& specs,
                 const std::map<std::string, Tensor>& arrays) {
  const auto is_given = [&](const TensorSpec& spec) { return arrays.contains(spec.name); };
  if (arrays.size() == specs.size() && std::ranges::all_of(specs, is_given)) return;
  std::vector<std::string> problems;
  std::vector<std::string> expected;
  std::vector<std::string> got;
  for (const auto& [name, array] : arrays) {
    got.push_back(fmt::format("'{}'", name));
    if (std::ranges::find(specs, name, &TensorSpec::name) == specs.end()) {
      problems.push_back(fmt::format("unknown {} {}", role, got.back()));
    }
  }
  for (const TensorSpec& spec : specs) {
    expected.push_back(fmt::format("'{}'", spec.name));
    if (!is_given(spec)) problems.push_back(fmt::format("missing {} {}", role, expected.back()));
  }
  fail(Code::kInvalidArgument, "{}: expected [{}], got [{}]", fmt::join(problems, ", "),
       fmt::join(expected, ", "), fmt::join(got, ", "));
}

void check_apart(const std::pair<const std::string, Tensor>& anchor, std::string_view role,
                 const std::map<std::string, Tensor>& others) {
  const auto begin = [](const Tensor& t) { return reinterpret_cast<std::uintptr_t>(t.data()); };
  const auto end = [&](const Tensor& t) { return begin(t) + t.byte_size(); };
  const Tensor& array = anchor.second;
  for (const auto& [name, other] : others) {
    if (&other == &array) continue;
    if (std::max(begin(array), begin(other)) < std::min(end(array), end(other))) {
      fail(Code::kInvalidArgument,
           "anchor '{}': its array overlaps that of {} '{}'. Give it memory of its own",
           anchor.first, role, name);
    }
  }
}

/// An array as a sequence of batches, or in training of micro-batches.
struct Batches {
  Batches(std::string_view role, const TensorSpec& spec, const Tensor& array, const Counts& held)
      : shape(batch_shape(role, spec, array, held)),
        data(array.data()),
        counts(held),
        bytes(array.byte_size() / held.total()) {}

  [[nodiscard]] std::byte* at(std::int64_t batch, std::int64_t micro_batch) const {
    return data + (batch * counts.per_batch() + micro_batch) * bytes;
  }

  ShapeView shape;
  std::byte* data;
  Counts counts;
  std::size_t bytes;  ///< Of one.
};

class ArrayStep {
 public:
  ArrayStep(BatchRunner& runner, const DataFlow& flow, const StepIO& io)
      : runner_(runner),
        flow_(flow),
        io_(io),
        executable_(runner.executable()),
        batches_(flow.batches_per_step()),
        micro_batches_(runner.micro_batches()) {
    check_names("input", executable_.inputs(), io.inputs);
    check_names("anchor", executable_.outputs(), io.anchors);
    const Counts counts = Counts::of_inputs(flow, executable_);
    inputs_.reserve(io.inputs.size());
    for (const TensorSpec& spec : executable_.inputs()) {
      const Batches array("input", spec, io.inputs.at(spec.name), counts);
      inputs_.push_back({array, Shape(array.shape.begin(), array.shape.end())});
      for (std::int64_t micro = 0; micro < micro_batches_; ++micro) {
        runner.input(inputs_.size() - 1, micro) = {
            .dtype = static_cast<std::int32_t>(spec.dtype),
            .rank = static_cast<std::int32_t>(array.shape.size()),
            .dims = inputs_.back().call_shape.data()};
      }
    }
    for (const TensorSpec& spec : executable_.outputs()) {
      const Anchor& anchor = flow.anchors().at(spec.name);
      const Counts returned = counts.returned(anchor);
      outputs_.push_back({{"anchor", spec, io.anchors.at(spec.name), returned},
                          anchor.period(batches_),
                          micro_batches_ - returned.per_batch()});
      if (anchor.type() == Anchor::Type::kSum && counts.total() > 1)
        outputs_.back().sum.emplace(spec);
    }
    for (const auto& anchor : io.anchors) {
      check_apart(anchor, "input", io.inputs);
      check_apart(anchor, "anchor", io.anchors);
    }
    // Afterwards would be too late: the batch would have changed the weights.
    if (runner.has_trainer()) {
      runner.check_outputs_with(
          [this](std::size_t i, const ingot_output& result) { check_shape(i, result); });
    }
  }

  void run() {
    // Alone, so that a mistake in the shapes is reported in the user's own numbers.
    run_batches(0, 1);
    const std::int64_t most = most_joined();
    std::int64_t first = 1;
    if (const int lanes = most == 1 ? most_lanes() : 1; lanes > 1) {
      const auto start = std::chrono::steady_clock::now();
      for (; first <= kTimedBatches; ++first) run_batches(first, 1);
      if (std::chrono::steady_clock::now() - start < kTimedBatches * kLongestBatchInALane) {
        finish_in_lanes(first, lanes);
        return;
      }
    }
    for (; first < batches_; first += most) run_batches(first, std::min(most, batches_ - first));
    for (const Output& output : outputs_) {
      if (output.sum) output.sum->write(output.array.data);
    }
  }

 private:
  struct Input {
    Batches array;
    Shape call_shape;
  };
  struct Output {
    Batches array;
    std::int64_t period;
    /// How many micro-batches of a returned batch are left out, before those that are not.
    std::int64_t skipped;
    std::optional<Sum> sum;
  };

  /// How many batches may go in one call, given the first one's results. It depends on shapes
  /// alone, so that a step's rounding never varies. A profile counts one call a batch.
  [[nodiscard]] std::int64_t most_joined() const {
    if (!executable_.rows_independent() || runner_.is_profiled() || runner_.has_trainer()) return 1;
    std::size_t bytes = 0;
    for (const Input& input : inputs_) bytes += input.array.bytes;
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      if (!std::ranges::equal(shape_of(runner_.output(i)), outputs_[i].array.shape)) return 1;
      bytes += outputs_[i].array.bytes;
    }
    const std::int64_t rows = inputs_.front().array.shape.front();
    if (rows == 0 || bytes == 0) return 1;
    return std::max<std::int64_t>(
        1, std::min<std::int64_t>(kMostJoinedRows / rows, kMostJoinedBytes / bytes));
  }

  /// Lanes change no result, so the clock may decide on them. But a sum keeps its order.
  [[nodiscard]] int most_lanes() const {
    const auto is_summed = [](const Output& output) { return output.sum.has_value(); };
    if (runner_.is_profiled() || runner_.has_trainer() || std::ranges::any_of(outputs_, is_summed))
      return 1;
    return static_cast<int>(
        std::min<std::int64_t>(thread_limit(executable_), batches_ / kFewestBatchesALane));
  }

  void finish_in_lanes(std::int64_t first, int count) {
    const auto lane_of = [](ArrayStep& step) {
      return Lane{&step.runner_, [&step](std::int64_t batch) { step.run_batches(batch, 1); }};
    };
    const std::function<void()> no_poll;
    std::deque<BatchRunner> runners;
    std::deque<ArrayStep> steps;
    std::vector<Lane> lanes = {lane_of(*this)};
    while (std::ssize(lanes) < count) {
      BatchRunner& runner = runners.emplace_back(executable_, nullptr, no_poll);
      lanes.push_back(lane_of(steps.emplace_back(runner, flow_, io_)));
    }
    run_in_lanes(lanes, first, batches_);
  }

  /// Only inference, which has no micro-batches, joins several.
  void run_batches(std::int64_t first, std::int64_t count) {
    for (std::int64_t micro = 0; micro < micro_batches_; ++micro) bind(first, count, micro);
    runner_.run(first, count);
    for (std::int64_t micro = 0; micro < micro_batches_; ++micro) {
      for (std::size_t i = 0; i < outputs_.size(); ++i) collect(i, first, count, micro);
    }
  }

  void bind(std::int64_t first, std::int64_t count, std::int64_t micro) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      auto& [array, call_shape] = inputs_[i];
      if (!call_shape.empty()) call_shape.front() = array.shape.front() * count;
      runner_.input(i, micro).data = array.at(first, micro);
      runner_.input(i, micro).byte_size = array.bytes * count;
    }
    for (std::size_t i = 0; i < outputs_.size(); ++i) {
      const auto& [array, period, skipped, sum] = outputs_[i];
      const bool all_returned =
          !sum && micro >= skipped && (period == 1 || (count == 1 && (first + 1) % period == 0));
      std::span<std::byte> memory;
      if (all_returned) memory = {array.at(first / period, micro - skipped), array.bytes * count};
      runner_.direct_output(i, micro, memory);
    }
  }

  void check_shape(std::size_t index, const ingot_output& result) const {
    const Batches& array = outputs_[index].array;
    check_anchor_shape(executable_.outputs()[index], shape_of(result), array.shape, array.counts);
  }

  void collect(std::size_t index, std::int64_t first, std::int64_t count, std::int64_t micro) {
    auto& [array, period, skipped, sum] = outputs_[index];
    const std::int64_t first_returned = first + period - 1 - first % period;
    if (!sum && (first_returned >= first + count || micro < skipped)) return;

    ingot_output result = runner_.output(index, micro);
    if (count > 1) result.dims[0] /= count;
    check_shape(index, result);
    const auto* data = static_cast<const std::byte*>(result.data);
    if (sum) {
      for (std::int64_t i = 0; i < count; ++i) sum->add(data + i * array.bytes, array.shape);
    } else if (data != array.at(first / period, micro - skipped)) {
      for (std::int64_t batch = first_returned; batch < first + count; batch += period) {
        std::copy_n(data + (batch - first) * array.bytes, array.bytes,
                    array.at(batch / period, micro - skipped));
      }
    }
  }

  BatchRunner& runner_;
  const DataFlow& flow_;
  const StepIO& io_;
  const Executable& executable_;
  std::int64_t batches_;
  std::int64_t micro_batches_;
  std::vector<Input> inputs_;
  std::vector<Output> outputs_;
};

}  // namespace

void run(BatchRunner& runner, const DataFlow& flow, const StepIO& io) {
  ArrayStep(runner, flow, io).run();
}

}  // namespace ingot::step
