#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ingot::server {

struct RegionStatus {
  std::string name;
  std::string key;
  std::uint64_t offset = 0;
  std::uint64_t byte_size = 0;
};

struct Region;

/// A tensor's place in a region, which it keeps open. The client may shrink or rewrite the memory
/// at any moment, so it is never mapped: each method copies, and throws an Error for the client if
/// the memory has shrunk. Thread-safe.
class SharedPlace {
 public:
  [[nodiscard]] std::size_t size() const { return size_; }

  void check_intact() const;
  /// `bytes` is no longer than the place.
  void read(std::span<std::byte> bytes) const;
  void write(std::span<const std::byte> bytes) const;

 private:
  friend class SharedMemory;
  SharedPlace(std::shared_ptr<const Region> region, std::size_t start, std::size_t size);

  std::shared_ptr<const Region> region_;
  std::size_t start_;
  std::size_t size_;
};

/// The regions of system shared memory that clients have registered. Thread-safe.
class SharedMemory {
 public:
  /// Each holds a descriptor.
  static constexpr std::size_t kMaxRegions = 1024;

  /// Unless `allowed`, add() throws an Error that names the flag.
  explicit SharedMemory(bool allowed) : allowed_(allowed) {}

  void add(const RegionStatus& region);
  /// An empty name means all of them. A request that uses a region keeps it until it is answered.
  void remove(std::string_view name);
  /// An empty name means all of them. Throws for an unknown one.
  [[nodiscard]] std::vector<RegionStatus> status(std::string_view name) const;
  /// Throws unless the bytes lie within the region.
  [[nodiscard]] SharedPlace find(std::string_view name, std::uint64_t offset,
                                 std::uint64_t size) const;

 private:
  void require_allowed() const;

  const bool allowed_;
  mutable std::mutex mutex_;
  std::map<std::string, std::shared_ptr<const Region>, std::less<>> regions_;
  /// Those too that only a request still holds.
  std::vector<std::weak_ptr<const Region>> open_;
};

/// Throws the Error for a client that registers CUDA shared memory, or asks after a region of it.
[[noreturn]] void refuse_cuda_shared_memory();

}  // namespace ingot::server
