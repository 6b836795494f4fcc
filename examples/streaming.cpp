// Streams readings from a slow sensor through a model, which computes while the sensor waits.
#include <ingot/builder.h>
#include <ingot/error.h>
#include <ingot/session.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>
#include <thread>

using ingot::DType;
using ingot::Tensor;

constexpr std::int64_t kBatches = 8;
constexpr std::int64_t kChannels = 4;

int main() try {
  const Tensor gains(DType::kFloat32, {kChannels});
  std::iota(gains.elements<float>().begin(), gains.elements<float>().end(), 1.0F);

  ingot::Builder builder;
  const auto input = builder.input("reading", DType::kFloat32, {kChannels});
  const auto scaled = builder.op("Mul", {input, builder.weight("gains", gains)}, {}, "scaled");
  const auto peak = builder.op("ReduceMax", {scaled}, {}, "peak");

  const ingot::DataFlow flow(kBatches, {{peak, ingot::EveryN(2)}, {scaled, "sum"}});
  ingot::InferenceSession session(builder.model(), flow);

  float level = 0;
  const Tensor reading(DType::kFloat32, {kChannels});
  const std::map<std::string, Tensor> results = {{peak, Tensor(DType::kFloat32, {1})},
                                                 {scaled, Tensor(DType::kFloat32, {kChannels})}};

  const auto read_sensor = [&](const std::string& /*name*/, bool /*prefetch*/) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    std::ranges::fill(reading.elements<float>(), ++level);
    return &reading;
  };
  // The reading's memory may be reused from here on, as read_sensor does.
  const auto release = [](const std::string& /*name*/) {};
  const auto lend_buffer = [&](const std::string& name) { return &results.at(name); };
  const auto show = [&](const std::string& name) {
    std::cout << name << ':';
    for (const float value : results.at(name).elements<float>()) std::cout << ' ' << value;
    std::cout << '\n';
  };
  session.run(ingot::StepIOCallback{read_sensor, release, lend_buffer, show});
} catch (const ingot::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
