#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <memory>

#include "engine/file.h"

namespace ingot::server {

/// An archive's files, in a private temporary folder that goes with this object. What a killed
/// server leaves is removed when any server next unpacks one.
class UnpackedArchive {
 public:
  /// All who ask for one unchanged file share a folder. It calls `check_interruption` while it
  /// works. Thread-safe.
  static std::shared_ptr<const UnpackedArchive> of(const std::filesystem::path& archive,
                                                   const std::function<void()>& check_interruption);

  /// An empty folder.
  UnpackedArchive();
  UnpackedArchive(const UnpackedArchive&) = delete;
  UnpackedArchive& operator=(const UnpackedArchive&) = delete;
  ~UnpackedArchive();

  [[nodiscard]] std::filesystem::path path() const;

 private:
  /// Open, and locked for as long as it is in use.
  const File folder_;
  const pid_t owner_;
};

}  // namespace ingot::server
