// Many callers in one process, on real threads, while the models are replaced.
#include <gmock/gmock.h>

#include <future>
#include <numeric>
#include <random>
#include <thread>

#include "fakes.h"
#include "server/repository/repository.h"
#include "server/scheduling/ensemble.h"
#include "server/scheduling/response_cache.h"
#include "server/scheduling/sequence_batcher.h"
#include "server/scheduling/workers.h"

namespace ingot::server {
namespace {

using Numbers = std::vector<std::int64_t>;

/// Adds its first input to its last.
std::vector<Tensor> add(const Tensors& inputs, const RunOptions&) {
  Tensor sum(DType::kInt64, inputs.front()->shape());
  std::ranges::transform(inputs.front()->elements<std::int64_t>(),
                         inputs.back()->elements<std::int64_t>(),
                         sum.elements<std::int64_t>().begin(), std::plus());
  return {sum};
}

Model signature(std::string name) {
  return {.name = std::move(name),
          .inputs = {spec("x", DType::kInt64, {-1, -1})},
          .outputs = {spec("y", DType::kInt64, {-1, -1})},
          .max_batch_size = 8,
          .splits_requests = true};
}

class MixedLoad : public testing::Test {
 protected:
  void load_models() {
    const auto backend = std::make_shared<CompiledBackend>(add);
    const BatchPolicy policy{.max_batch_size = 8, .max_delay = std::chrono::microseconds(200)};
    publish("double", cache_.in_front_of(make_dynamic_batcher(backend, policy, workers_)));

    const EnsemblePolicy twice{.steps = {{"double", "", {{"x", "x"}}, {{"y", "half"}}},
                                         {"double", "", {{"x", "half"}}, {{"y", "y"}}}},
                               .max_inflight_requests = 4};
    publish("chain", make_ensemble(signature("chain"), twice, repository_, workers_));

    const SequencePolicy totals{.states = {{tensor_of(DType::kInt64, {1, 1}, Numbers{0}), 0}},
                                .max_idle = std::chrono::hours(1),
                                .sequences_per_instance = 2,
                                .max_batch_size = 2};
    publish("total", make_sequence_batcher({backend, backend}, totals, workers_));

    const EnsemblePolicy doubled{.steps = {{"double", "", {{"x", "x"}}, {{"y", "term"}}},
                                           {"total", "", {{"x", "term"}}, {{"y", "y"}}}},
                                 .max_inflight_requests = 4};
    publish("pipeline", make_ensemble(signature("pipeline"), doubled, repository_, workers_));
  }

  void multiply(const char* name, std::int64_t factor, std::int64_t tag, std::mt19937& random) {
    const Shape shape = {std::int64_t(1 + random() % 12), std::int64_t(1 + random() % 2)};
    Numbers x(shape[0] * shape[1]);
    std::iota(x.begin(), x.end(), tag * 100);
    Request request{.inputs = {tensor_of(DType::kInt64, shape, x)}};
    const bool leaves = random() % 4 == 0;
    if (random() % 4 == 0) request.timeout = std::chrono::microseconds(100);
    for (std::int64_t& number : x) number *= factor;

    // The second may come from the cache.
    for (int i = 0; i < 2; ++i) {
      const Response response = call(name, request, leaves);
      if (!response.error) {
        EXPECT_EQ(values_of<std::int64_t>(*response.outputs.at(0)), x);
      } else if (!leaves) {
        EXPECT_GT(request.timeout.count(), 0) << response.error->what();
        EXPECT_THAT(response.error->what(), testing::HasSubstr("timeout expired"));
      }
    }
  }

  void add_up(const char* name, std::int64_t factor, std::int64_t tag) {
    for (std::int64_t step = 1; step <= 3; ++step) {
      const Response response =
          call(name, {.inputs = {tensor_of(DType::kInt64, {1, 1}, Numbers{tag})},
                      .sequence = SequenceStep{std::uint64_t(tag), step == 1, step == 3}});
      ASSERT_FALSE(response.error) << response.error->what();
      EXPECT_EQ(values_of<std::int64_t>(*response.outputs.at(0)), Numbers{factor * tag * step});
    }
  }

 private:
  void publish(const std::string& name, std::shared_ptr<Scheduler> scheduler) {
    repository_.publish(name, {with_scheduler(signature(name), std::move(scheduler))});
  }

  Response call(const char* name, Request request, bool leaves = false) {
    request.model = repository_.find(name, "", [&] { return request.sequence; });
    request.outputs = {0};
    const CancellationToken cancellation = request.cancellation;
    const auto answer = std::make_shared<std::promise<Response>>();
    infer(std::move(request),
          [answer](const Request&, Response response) { answer->set_value(std::move(response)); });
    if (leaves) cancellation.cancel();
    return answer->get_future().get();
  }

  ResponseCache cache_{1 << 16};
  Repository repository_;
  Workers workers_{4};
};

TEST_F(MixedLoad, EveryAnswerReachesItsOwnCaller) {
  constexpr int kCallers = 32;
  constexpr int kRounds = 40;
  load_models();
  const std::jthread reloader([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      load_models();
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
  });
  std::vector<std::jthread> callers;
  callers.reserve(kCallers);
  for (int caller = 0; caller < kCallers; ++caller) {
    callers.emplace_back([this, caller] {
      std::mt19937 random(caller);
      for (int tag = caller * kRounds + 1; tag <= (caller + 1) * kRounds; ++tag) {
        multiply("double", 2, tag, random);
        multiply("chain", 4, tag, random);
        add_up("total", 1, tag);
        add_up("pipeline", 2, tag);
      }
    });
  }
}

}  // namespace
}  // namespace ingot::server
