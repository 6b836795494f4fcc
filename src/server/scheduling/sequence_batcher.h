#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/backends/backend.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/scheduler.h"

namespace ingot::server {

/// An input that tells the model about the sequence. Its shape is [1], or [1, 1] with a batch axis.
struct ControlInput {
  enum class Kind : std::uint8_t { kStart, kEnd, kReady, kSequenceId };

  std::string name;
  Kind kind = Kind::kStart;
  DType dtype = DType::kInt32;
  /// Two elements. Unused for kSequenceId.
  Tensor false_and_true;
};

/// An output that comes back as an input of the sequence's next request.
struct SequenceState {
  /// The input's value in the first request, with a batch axis of 1 if the model has one.
  Tensor initial;
  /// As in Request::outputs. It is below the number of the model's outputs if clients see it too.
  std::size_t output = 0;
};

struct SequencePolicy {
  /// Appended to each request's inputs in this order: the controls, then the states.
  std::vector<ControlInput> controls;
  std::vector<SequenceState> states;
  std::chrono::microseconds max_idle = std::chrono::seconds(1);
  /// How many sequences each instance serves at once. Others wait for a place.
  std::int64_t sequences_per_instance = 1;
  /// The most requests in a batch, each of another sequence.
  std::int64_t max_batch_size = 1;
  std::vector<std::int64_t> preferred_sizes;
  /// How long a request may wait for a fuller batch.
  std::chrono::microseconds max_delay{};
  /// Over all sequences, those without a place included.
  std::int64_t max_queue_size = kDefaultQueueSize;
  /// Whether each request is a whole sequence, which lasts for as long as the backend reschedules
  /// it. One that names no sequence is given an ID and the start flag.
  bool iterative = false;
};

class SequenceScheduler : public Scheduler {
 public:
  /// As Hosting::reschedule.
  virtual void reschedule(Job job) = 0;
};

/// Runs each sequence's requests in order, one at a time, on one of `instances`; an instance runs
/// one batch at a time. A request that fails or does not run ends its sequence. A live sequence
/// pins its Model until drain(), so `executor` must last until then.
std::shared_ptr<SequenceScheduler> make_sequence_batcher(
    std::vector<std::shared_ptr<Backend>> instances, SequencePolicy policy, Executor& executor);

}  // namespace ingot::server
