// Models that a test answers by hand, and a client that notes its answers.
#pragma once

#include <gmock/gmock.h>

#include <list>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "fakes.h"

namespace ingot::server {

/// Keeps its jobs for the test.
struct HeldJobs final : Scheduler {
  void enqueue(Job job) override { jobs.push_back(std::move(job)); }
  [[nodiscard]] std::size_t waiting() const override { return jobs.size(); }
  [[nodiscard]] std::string unready_reason() const override { return unready; }
  void abandon(const SequenceId& id) override { abandoned.push_back(id); }

  /// The oldest, or one that came `later`.
  Job take(int later = 0) {
    if (std::cmp_less_equal(jobs.size(), later)) throw std::logic_error("no such job has come");
    const auto position = std::next(jobs.begin(), later);
    Job job = std::move(*position);
    jobs.erase(position);
    return job;
  }

  std::list<Job> jobs;
  std::vector<SequenceId> abandoned;
  std::string unready;
};

inline Tensor int_row(const std::vector<std::int32_t>& values) {
  return tensor_of(DType::kInt32, {1, std::ssize(values)}, values);
}

/// It asks for every output.
inline Request request_to(std::shared_ptr<const Model> model, Tensors inputs) {
  Request request{.model = std::move(model), .inputs = std::move(inputs)};
  request.outputs.resize(request.model->outputs.size());
  std::iota(request.outputs.begin(), request.outputs.end(), 0);
  return request;
}

/// Sends a request, and collects its responses.
class PendingAnswer {
 public:
  explicit PendingAnswer(Request request) {
    infer(std::move(request), [responses = responses_](const Request&, Response response) {
      responses->push_back(std::move(response));
    });
  }

  [[nodiscard]] const std::vector<Response>& responses() const { return *responses_; }
  [[nodiscard]] bool done() const { return !responses_->empty() && responses_->back().final; }
  /// Empty if there is none.
  [[nodiscard]] std::string error() const {
    return done() && responses_->back().error ? responses_->back().error->what() : "";
  }
  [[nodiscard]] Code code() const {
    return responses_->at(responses_->size() - 1).error.value().code();
  }
  /// Of an int32 output, over all responses.
  [[nodiscard]] std::vector<std::int32_t> values(std::size_t position = 0) const {
    EXPECT_EQ(error(), "");
    std::vector<std::int32_t> all;
    for (const Response& response : *responses_) {
      if (response.outputs.empty()) continue;
      const auto part = response.outputs.at(position).value().elements<std::int32_t>();
      all.insert(all.end(), part.begin(), part.end());
    }
    return all;
  }

 private:
  std::shared_ptr<std::vector<Response>> responses_ = std::make_shared<std::vector<Response>>();
};

}  // namespace ingot::server
