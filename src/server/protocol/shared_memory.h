#pragma once

#include <cstdint>
#include <memory>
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

/// The regions of system shared memory that clients have registered. Thread-safe.
class SharedMemory {
 public:
  /// Unless `allowed`, add() throws an Error that names the flag.
  explicit SharedMemory(bool allowed);
  ~SharedMemory();

  void add(const RegionStatus& region);
  /// An empty name means all of them. A request that uses a region keeps it until it is answered.
  void remove(std::string_view name);
  /// An empty name means all of them. Throws for an unknown one.
  [[nodiscard]] std::vector<RegionStatus> status(std::string_view name) const;
};

/// Throws the Error for a client that registers CUDA shared memory, or asks after a region of it.
[[noreturn]] void refuse_cuda_shared_memory();

}  // namespace ingot::server
