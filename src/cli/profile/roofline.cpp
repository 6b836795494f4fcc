#include "cli/profile/roofline.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstring>
#include <memory>
#include <span>

#include "runtime/pool.h"

namespace ingot::cli {
namespace {

constexpr int kSteps = 1 << 16;

// The loops take their instructions from the function that they are inlined into.
template <int kBytes, int kChains>
struct Loops {
  using Floats [[gnu::vector_size(kBytes)]] = float;
  using Words [[gnu::vector_size(kBytes)]] = std::uint32_t;
  static constexpr int kVectorBits = kBytes * 8;
  static constexpr double kOperations = 2.0 * kSteps * kChains * kBytes / sizeof(float);

  // As many independent chains as the registers hold, to cover the latency.
  [[gnu::always_inline]] static void multiply_add() {
    const volatile float tiny = 1e-9F;
    const Floats factor = Floats{} + tiny;
    Floats chains[kChains];
#pragma GCC unroll 32
    for (int i = 0; i < kChains; ++i) chains[i] = factor + static_cast<float>(i + 1);
    for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 32
      for (Floats& chain : chains) chain += chain * factor;
    }
    [[maybe_unused]] volatile Floats sink;
#pragma GCC unroll 32
    for (const Floats& chain : chains) sink = chain;
  }

  // Several streams at once, as one alone leaves the prefetchers idle.
  [[gnu::always_inline]] static void read(std::span<const std::byte> bytes) {
    constexpr std::size_t kStreams = 4;
    const volatile Words* words = reinterpret_cast<const volatile Words*>(bytes.data());
    const std::size_t length = bytes.size() / kBytes / kStreams;
    Words seen{};
    for (std::size_t i = 0; i < length; ++i) {
      seen |= (words[i] | words[i + length]) | (words[i + 2 * length] | words[i + 3 * length]);
    }
    [[maybe_unused]] const volatile Words sink = seen;
  }
};

#if defined(__x86_64__)
using Baseline = Loops<16, 12>;

struct Avx2 : Loops<32, 12> {
  [[gnu::target("avx2,fma")]] static void multiply_add() { Loops::multiply_add(); }
  [[gnu::target("avx2,fma")]] static void read(std::span<const std::byte> bytes) {
    Loops::read(bytes);
  }
};

struct Avx512 : Loops<64, 24> {
  [[gnu::target("avx512f")]] static void multiply_add() { Loops::multiply_add(); }
  [[gnu::target("avx512f")]] static void read(std::span<const std::byte> bytes) {
    Loops::read(bytes);
  }
};
#else
using Baseline = Loops<16, 24>;
#endif

/// Tasks a second, in the best of many short trials: whatever else runs can only lower it.
template <typename Task>
double best_rate(int threads, std::intptr_t tasks, const Task& task) {
  using Clock = std::chrono::steady_clock;
  constexpr int kLeastTrials = 3;
  runtime::Team team(threads);
  std::chrono::duration<double> best = std::chrono::hours(1);
  const auto end = Clock::now() + std::chrono::milliseconds(120);
  for (int trial = 0; trial < kLeastTrials || Clock::now() < end; ++trial) {
    const auto start = Clock::now();
    team.for_each(tasks, task);
    best = std::min<decltype(best)>(best, Clock::now() - start);
  }
  return static_cast<double>(tasks) / best.count();
}

template <typename Probe>
Roofline measure(int threads) {
  constexpr std::size_t kPiece = std::size_t{1} << 20;
  constexpr std::size_t kPieces = Roofline::kMemoryBytes / kPiece;
  constexpr int kCachePasses = 64;
  const std::intptr_t tasks = threads * 8;
  struct alignas(INGOT_ALIGNMENT) Piece {
    std::byte bytes[kPiece];
  };
  const auto buffer = std::make_unique_for_overwrite<Piece[]>(kPieces);
  const auto piece = [&](std::size_t index) { return std::span(buffer[index % kPieces].bytes); };
  // Pages that were never written are all the same one.
  runtime::Team(threads).for_each(
      kPieces, [&](std::intptr_t index) { std::memset(piece(index).data(), 1, kPiece); });

  const auto compute = [](std::intptr_t) { Probe::multiply_add(); };
  // Trials go round the buffer, so that a piece has left the caches when its turn comes again.
  std::atomic<std::size_t> next = 0;
  const auto read_memory = [&](std::intptr_t) { Probe::read(piece(next++)); };
  const auto read_cache = [&](std::intptr_t index) {
    for (int pass = 0; pass < kCachePasses; ++pass) {
      Probe::read(piece(index).first(Roofline::kCacheBytes));
    }
  };
  return {
      .vector_bits = Probe::kVectorBits,
      .operations = best_rate(threads, tasks, compute) * Probe::kOperations,
      .memory_bytes = best_rate(threads, tasks, read_memory) * kPiece,
      .cache_bytes = best_rate(threads, tasks, read_cache) * kCachePasses * Roofline::kCacheBytes};
}

}  // namespace

Roofline measure_roofline([[maybe_unused]] int vector_bytes, int threads) {
#if defined(__x86_64__)
  if (vector_bytes == 64) return measure<Avx512>(threads);
  if (vector_bytes == 32) return measure<Avx2>(threads);
#endif
  return measure<Baseline>(threads);
}

}  // namespace ingot::cli
