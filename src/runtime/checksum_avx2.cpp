// Built with -mavx2, so it must define nothing that another file could share.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/checksum.h"

namespace ingot::runtime {

std::uint64_t hash_with_avx2(const void* data, std::size_t size, std::uint64_t seed) {
  return XXH3_64bits_withSeed(data, size, seed);
}

}  // namespace ingot::runtime
