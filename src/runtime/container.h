#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ingot/format.h"
#include "runtime/status.h"

namespace ingot::runtime {

/// The sections of an .ingot file, mapped and checked. What they say is the executable's business.
class Container {
 public:
  Container() = default;
  Container(const Container&) = delete;
  Container& operator=(const Container&) = delete;
  ~Container();

  /// Call once. Borrows `descriptor`; `name` is for messages.
  ingot_status open(int descriptor, const char* name, const ingot_open_options& options);

  /// The whole file.
  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }

  /// A section as an array. Its data() is null if there is no such section, or it is no such array.
  template <typename T>
  [[nodiscard]] std::span<const T> section(ingot_section_kind kind,
                                           std::uint32_t variant = 0) const {
    for (const ingot_file_section& entry : table_) {
      if (entry.kind != kind || entry.variant != variant || entry.size % sizeof(T) != 0) continue;
      return {reinterpret_cast<const T*>(bytes_.data() + entry.offset),
              static_cast<std::size_t>(entry.size / sizeof(T))};
    }
    return {};
  }

 private:
  ingot_status read_table(const char* name);
  ingot_status verify_sections(const char* name, const ingot_open_options& options) const;

  std::span<const std::byte> bytes_;
  std::span<const ingot_file_section> table_;
};

/// Reports that the file `name` is damaged, and how.
ingot_status damaged(const char* name, const char* how);

}  // namespace ingot::runtime
