#pragma once

#include <algorithm>
#include <deque>
#include <memory>
#include <utility>
#include <vector>

#include "server/backends/compiled_backend.h"
#include "server/model.h"
#include "server/scheduling/dynamic_batcher.h"

namespace ingot::server {

/// Runs tasks only when told to, on the test's own thread.
class ManualExecutor final : public Executor {
 public:
  void post(std::function<void()> task) override { tasks_.push_back(std::move(task)); }
  [[nodiscard]] int thread_share() const override { return 1; }

  [[nodiscard]] std::size_t waiting() const { return tasks_.size(); }

  void run_one() {
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    task();
  }

  void run_all() {
    while (!tasks_.empty()) run_one();
  }

 private:
  std::deque<std::function<void()>> tasks_;
};

/// Such as "x", float32, {-1, 3}.
inline TensorSpec spec(std::string name, DType dtype, const Shape& shape) {
  TensorSpec result{.name = std::move(name), .dtype = dtype};
  for (const std::int64_t size : shape) result.shape.push_back({.size = size});
  return result;
}

/// Puts the real batcher and backend in front of a function.
inline std::shared_ptr<const Model> with_function(Model model, Executor& executor,
                                                  CompiledBackend::Run function) {
  model.scheduler = std::make_shared<DynamicBatcher>(
      std::make_unique<CompiledBackend>(std::move(function)), model.policy, executor);
  return std::make_shared<const Model>(std::move(model));
}

template <typename T>
Tensor tensor_of(DType dtype, Shape shape, const std::vector<T>& values) {
  Tensor tensor(dtype, std::move(shape));
  std::ranges::copy(values, tensor.elements<T>().begin());
  return tensor;
}

template <typename T>
std::vector<T> values_of(const Tensor& tensor) {
  return {tensor.elements<T>().begin(), tensor.elements<T>().end()};
}

}  // namespace ingot::server
