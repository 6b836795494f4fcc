#pragma once

#include <cstddef>
#include <initializer_list>
#include <span>

#include "ingot/abi.h"

namespace ingot::runtime {

/// Writes `parts` to a new file, syncs it and renames it to `path`, or to what `path` links to. So
/// the file is never seen half written, and those who have the old one mapped keep it.
ingot_status write_atomically(const char* path, std::span<const std::span<const std::byte>> parts);

inline ingot_status write_atomically(const char* path,
                                     std::initializer_list<std::span<const std::byte>> parts) {
  return write_atomically(path, std::span(parts));
}

}  // namespace ingot::runtime
