// Built with -mavx2, so it must define nothing that another file could share.
#include "engine/digest_avx2.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace ingot {

void digest_with_avx2(const void* data, std::size_t size, void* digest) {
  XXH128_canonicalFromHash(static_cast<XXH128_canonical_t*>(digest), XXH3_128bits(data, size));
}

}  // namespace ingot
