#include "fixture.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <set>

#include "core/log.h"
#include "empty_service.h"
#include "server/protocol/datatype.h"
#include "server/protocol/numbers.h"
#include "server/tensor_specs.h"

namespace ingot::server::fuzzing {
namespace {

constexpr std::int64_t kFree = Extent::kFree;

Tensors echo(const Request& request) {
  check(request);
  Tensors outputs;
  for (const std::size_t index : request.outputs) outputs.push_back(request.inputs[index]);
  return outputs;
}

class EchoScheduler final : public Scheduler {
 public:
  void enqueue(Job job) override {
    if (job.request().model->decoupled) {
      job.respond({.outputs = echo(job.request()), .final = false});
    }
    job.respond({.outputs = echo(job.request())});
  }
  [[nodiscard]] std::size_t waiting() const override { return 0; }
};

TensorSpec spec(std::string_view name, DType dtype, const Shape& shape, bool optional = false) {
  TensorSpec made{.name = std::string(name), .dtype = dtype, .optional = optional};
  for (const std::int64_t size : shape) made.shape.push_back({.size = size});
  return made;
}

std::vector<Model> models() {
  using enum DType;
  std::vector<Model> all = {
      {.name = "scalar", .inputs = {spec("x", kFloat64, {})}},
      {.name = "vector", .inputs = {spec("x", kInt32, {kFree})}},
      {.name = "text", .inputs = {spec("x", kBytes, {1})}},
      {.name = "box", .inputs = {spec("x", kFloat32, {kFree, kFree, 2, kFree})}},
      {.name = "stream", .inputs = {spec("x", kInt32, {kFree})}, .decoupled = true},
      {.name = "table",
       .inputs = {spec("a", kFloat32, {kFree, 2}), spec("b", kBytes, {kFree, 1}),
                  spec("c", kInt8, {kFree}), spec("d", kBool, {kFree, 1}, /*optional=*/true)},
       .labels = {{"cat", "dog"}},
       .max_batch_size = 4}};
  Model any{.name = "any"};
  for (const DType dtype : {kBool, kInt8, kInt16, kInt32, kInt64, kUInt8, kUInt16, kUInt32, kUInt64,
                            kFloat16, kBFloat16, kFloat32, kFloat64, kBytes}) {
    const std::string_view name = datatype_of(dtype);
    all.push_back({.name = std::string(name), .inputs = {spec("x", dtype, {kFree, kFree})}});
    any.inputs.push_back(spec(name, dtype, {kFree}, /*optional=*/true));
  }
  all.push_back(std::move(any));
  return all;
}

void add_region(SharedMemory& memory) {
  constexpr std::uint64_t kOffset = 8;
  constexpr std::uint64_t kSize = 256;
  const std::string key = fmt::format("/ingot-fuzz-{}", getpid());
  const int object = shm_open(key.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
  require(object >= 0 && ftruncate(object, kOffset + kSize) == 0, "shared memory can be made");
  memory.add({.name = "region", .key = key, .offset = kOffset, .byte_size = kSize});
  shm_unlink(key.c_str());
  close(object);
}

struct Fixture {
  Fixture() {
    log::redirect([](log::Level, std::string_view) {});
    add_region(empty.service.shared_memory);
    for (Model& model : models()) {
      model.outputs = model.inputs;
      model.statistics = std::make_shared<Statistics>();
      model.scheduler = std::make_shared<EchoScheduler>();
      empty.repository.publish(model.name, {std::make_shared<Model>(model)});
    }
  }

  EmptyService empty;
};

bool same_elements(const Tensor& a, const Tensor& b) {
  if (a.dtype() == DType::kBytes) {
    return std::ranges::equal(a.elements<std::string_view>(), b.elements<std::string_view>());
  }
  return visit_numbers(a, [&]<typename T>(std::span<const T> first) {
    return visit_numbers(b, [&]<typename U>(std::span<const U> second) {
      if constexpr (std::same_as<T, U>) {
        return std::ranges::equal(first, second, [](T x, T y) {
          return (x == y && std::signbit(x) == std::signbit(y)) || (std::isnan(x) && std::isnan(y));
        });
      }
      return false;
    });
  });
}

}  // namespace

void require(bool holds, std::string_view rule, std::string_view detail) {
  if (holds) return;
  fmt::print(stderr, "It does not hold that {}.\n{}\n", rule, detail);
  std::abort();
}

std::string_view take_until(std::string_view& text, char separator) {
  const std::string_view item = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(item.size() + 1, text.size()));
  return item;
}

Service& service() {
  static Fixture fixture;
  return fixture.empty.service;
}

RequestBuilder builder_for(std::string_view model) {
  return {service(), service().repository.find(model, ""), {}};
}

void check(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  require(std::ranges::all_of(shape, [](std::int64_t size) { return size >= 0; }),
          "no extent is negative");
  const std::size_t size =
      std::accumulate(shape.begin(), shape.end(), size_of(tensor.dtype()), std::multiplies<>());
  require(tensor.byte_size() == size, "a tensor's bytes match its shape");
  require(reinterpret_cast<std::uintptr_t>(tensor.data()) %
                  std::min(size_of(tensor.dtype()), sizeof(void*)) ==
              0,
          "a tensor is aligned");
  const auto read = [](std::string_view bytes) {
    if (bytes.empty()) return;
    [[maybe_unused]] const volatile char ends[] = {bytes.front(), bytes.back()};
  };
  read({tensor.elements<char>().data(), size});
  if (tensor.dtype() == DType::kBytes) {
    std::ranges::for_each(tensor.elements<std::string_view>(), read);
  } else if (tensor.dtype() == DType::kBool) {
    require(std::ranges::all_of(tensor.elements<std::uint8_t>(), [](int x) { return x <= 1; }),
            "a BOOL is 0 or 1");
  }
}

void check(const Request& request) {
  const Model& model = *request.model;
  require(request.inputs.size() == model.inputs.size(), "each input has a place");
  for (std::size_t i = 0; i < model.inputs.size(); ++i) {
    const TensorSpec& declared = model.inputs[i];
    const std::optional<Tensor>& input = request.inputs[i];
    require(input || declared.optional, "a required input is there");
    if (!input) continue;
    check(*input);
    require(input->dtype() == declared.dtype && fits(input->shape(), declared.shape),
            "an input is as the model declares it");
    require(model.max_batch_size == 0 ||
                (input->shape()[0] == rows_of(request) && rows_of(request) <= model.max_batch_size),
            "the inputs make one batch");
  }
  const std::set wanted(request.outputs.begin(), request.outputs.end());
  require(wanted.size() == request.outputs.size() && !wanted.empty() &&
              *wanted.rbegin() < model.outputs.size(),
          "the outputs are the model's, each once");
  require(request.timeout.count() >= 0, "a timeout is not negative");
}

std::vector<ReplyOutput> answer(const BuiltRequest& built) {
  return built.plan.apply(built.request, echo(built.request));
}

void require_inputs(const Request& request, std::span<const ReplyOutput> tensors,
                    std::string_view text) {
  for (const ReplyOutput& tensor : tensors) {
    const Model& model = *request.model;
    const auto& input = request.inputs[index_of(model, model.inputs, "input", tensor.name)];
    require(
        input && input->shape() == tensor.tensor.shape() && same_elements(*input, tensor.tensor),
        "what was written reads back the same", text);
  }
}

}  // namespace ingot::server::fuzzing
