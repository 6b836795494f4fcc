#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ingot::runtime {

/// The checksum that <ingot/format.h> defines, of bytes in a mapped file or any other memory.
/// `threads` is a Team's size.
std::uint64_t checksum(std::span<const std::byte> bytes, int threads = 1);

/// XXH3_64bits_withSeed, for x86-64 processors that have AVX2.
std::uint64_t hash_with_avx2(const void* data, std::size_t size, std::uint64_t seed);

}  // namespace ingot::runtime
