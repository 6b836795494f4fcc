#pragma once

#include <cstddef>

namespace ingot {

/// Writes XXH3_128bits in its canonical form, 16 bytes, on x86-64 processors that have AVX2.
void digest_with_avx2(const void* data, std::size_t size, void* digest);

}  // namespace ingot
