// Digests are 128-bit XXH3 in hexadecimal. They tell models apart as fast as memory can be read,
// but do not resist someone who crafts a collision. Exported files record them, so how they are
// computed must not change.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "engine/file.h"

namespace ingot {

inline constexpr std::size_t kDigestLength = 32;

/// Of the digests of the contents' chunks, so that `threads` (0 for all) can share the work. A file
/// and memory that hold the same bytes have the same digest.
std::string digest_contents(std::span<const std::byte> bytes, int threads);
std::string digest_contents(const File& file, int threads);

/// Of the parts and of where each ends.
std::string digest_parts(const std::vector<std::string>& parts);

}  // namespace ingot
