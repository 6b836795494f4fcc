// Digests are SHA-256 in hexadecimal: a model from a stranger must not be able to take another's
// place in the cache.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "engine/file.h"

namespace ingot {

/// Of the digests of the contents' chunks, so that `threads` (0 for all) can share the work. A file
/// and memory that hold the same bytes have the same digest.
std::string digest_contents(std::span<const std::byte> bytes, int threads);
std::string digest_contents(const File& file, int threads);

/// Of the parts and of where each ends.
std::string digest_parts(const std::vector<std::string>& parts);

}  // namespace ingot
