#include "runtime/checksum.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <atomic>

#include "ingot/format.h"
#include "runtime/pool.h"

namespace ingot::runtime {
namespace {

std::uint64_t hash(const void* data, std::size_t size, std::uint64_t seed) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return hash_with_avx2(data, size, seed);
#endif
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace

std::uint64_t checksum(std::span<const std::byte> bytes, int threads) {
  constexpr std::size_t kChunk = INGOT_CHECKSUM_CHUNK;
  std::atomic<std::uint64_t> sum = 0;
  const auto chunks = static_cast<std::intptr_t>((bytes.size() + kChunk - 1) / kChunk);
  Team(threads).for_each(chunks, [&](std::size_t index) {
    const std::size_t offset = index * kChunk;
    sum += hash(bytes.data() + offset, std::min(kChunk, bytes.size() - offset), index);
  });
  return sum;
}

}  // namespace ingot::runtime
