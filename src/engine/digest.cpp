#include "engine/digest.h"

#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <exception>

#include "engine/digest_avx2.h"
#include "engine/threads.h"
#include "ingot/executable.h"
#include "runtime/pool.h"

namespace ingot {
namespace {

using Digest = XXH128_canonical_t;

/// Small enough to stay in the processor's cache between being read and being hashed.
constexpr std::size_t kChunk = std::size_t{256} << 10;

Digest hash(std::span<const std::byte> bytes) {
  Digest digest;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) {
    digest_with_avx2(bytes.data(), bytes.size(), &digest);
    return digest;
  }
#endif
  XXH128_canonicalFromHash(&digest, XXH3_128bits(bytes.data(), bytes.size()));
  return digest;
}

std::string to_hex(const Digest& digest) {
  return fmt::format("{:02x}", fmt::join(digest.digest, ""));
}

/// `read(offset, size, buffer)` returns a chunk, and may keep it in its thread's own `buffer`.
template <typename Read>
std::string digest_chunks(std::size_t size, int threads, const Read& read) {
  struct Worker {
    std::vector<std::byte> buffer;
    std::exception_ptr failure;
  };
  threads = threads_within(threads);
  std::vector<Worker> workers(threads);
  std::vector<Digest> digests((size + kChunk - 1) / kChunk);
  const auto task = [&](std::size_t i, std::size_t worker_index) {
    Worker& worker = workers[worker_index];
    try {
      digests[i] = hash(read(i * kChunk, std::min(kChunk, size - i * kChunk), worker.buffer));
    } catch (...) {
      worker.failure = std::current_exception();
    }
  };
  runtime::Team(threads).parallel_for(
      [](const void* closure, std::intptr_t i, std::intptr_t worker) {
        (*static_cast<decltype(&task)>(closure))(i, worker);
      },
      &task, std::ssize(digests));
  for (const Worker& worker : workers) {
    if (worker.failure) std::rethrow_exception(worker.failure);
  }
  return to_hex(hash(std::as_bytes(std::span(digests))));
}

}  // namespace

std::string digest_contents(std::span<const std::byte> bytes, int threads) {
  return digest_chunks(bytes.size(), threads, [&](std::size_t offset, std::size_t size, auto&) {
    return bytes.subspan(offset, size);
  });
}

std::string digest_contents(const File& file, int threads) {
  // Read and not mapped: a file that shrank meanwhile would raise SIGBUS.
  const auto read = [&](std::size_t offset, std::size_t size, std::vector<std::byte>& buffer) {
    buffer.resize(size);
    return std::span(buffer).first(file.read_at(offset, buffer));
  };
  return digest_chunks(file.size(), threads, read);
}

std::string digest_parts(const std::vector<std::string>& parts) {
  std::string joined;
  for (const std::string& part : parts) joined += fmt::format("{}:{}", part.size(), part);
  return to_hex(hash(std::as_bytes(std::span(joined))));
}

}  // namespace ingot
