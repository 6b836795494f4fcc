#include "engine/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <exception>
#include <memory>

#include "core/fail.h"
#include "ingot/executable.h"
#include "runtime/pool.h"

namespace ingot {
namespace {

using Digest = std::array<unsigned char, 32>;

/// Small enough to stay in the cache between being read and being hashed.
constexpr std::size_t kChunk = std::size_t{256} << 10;

Digest sha256(std::span<const std::byte> bytes) {
  Digest digest;
  if (EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    fail(Code::kUnavailable, "OpenSSL cannot compute a SHA-256 digest; check its configuration");
  }
  return digest;
}

std::string to_hex(const Digest& digest) { return fmt::format("{:02x}", fmt::join(digest, "")); }

template <typename DigestChunk>
std::string digest_chunks(std::size_t size, int threads, const DigestChunk& digest_chunk) {
  std::vector<Digest> digests((size + kChunk - 1) / kChunk);
  std::vector<std::exception_ptr> failures(digests.size());
  runtime::Team team(threads > 0 ? std::min(threads, thread_count()) : thread_count());
  team.for_each(std::ssize(digests), [&](std::size_t i) {
    try {
      digests[i] = digest_chunk(i * kChunk, std::min(kChunk, size - i * kChunk));
    } catch (...) {
      failures[i] = std::current_exception();
    }
  });
  for (const std::exception_ptr& failure : failures) {
    if (failure) std::rethrow_exception(failure);
  }
  return to_hex(sha256(std::as_bytes(std::span(digests))));
}

}  // namespace

std::string digest_contents(std::span<const std::byte> bytes, int threads) {
  return digest_chunks(bytes.size(), threads, [&](std::size_t offset, std::size_t size) {
    return sha256(bytes.subspan(offset, size));
  });
}

std::string digest_contents(const File& file, int threads) {
  // Read and not mapped: a file that shrank meanwhile would raise SIGBUS.
  return digest_chunks(file.size(), threads, [&](std::size_t offset, std::size_t size) {
    const auto buffer = std::make_unique_for_overwrite<std::byte[]>(size);
    return sha256({buffer.get(), file.read_at(offset, {buffer.get(), size})});
  });
}

std::string digest_parts(const std::vector<std::string>& parts) {
  std::string joined;
  for (const std::string& part : parts) joined += fmt::format("{}:{}", part.size(), part);
  return to_hex(sha256(std::as_bytes(std::span(joined))));
}

}  // namespace ingot
