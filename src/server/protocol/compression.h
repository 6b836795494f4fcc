// The content codings gzip and deflate. zlib stays behind this header.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct z_stream_s;

namespace ingot::server {

enum class Coding : std::uint8_t { kIdentity, kGzip, kDeflate };

/// Joins `parts` into one stream in `coding`, which is not kIdentity. Puts speed before size.
std::string compress(std::span<const std::string_view> parts, Coding coding);

/// Decompresses gzip or deflate, whichever comes, from bytes cut anywhere.
class Decompressor {
 public:
  Decompressor();
  ~Decompressor();

  /// Hands `sink` what `bytes` stand for in small pieces, until it returns false, which this then
  /// returns too. Throws Code::kInvalidArgument if they are corrupt.
  bool feed(std::string_view bytes, const std::function<bool(std::string_view)>& sink);
  /// Throws Code::kInvalidArgument if the stream was cut short.
  void finish() const;

 private:
  const std::unique_ptr<z_stream_s> stream_;
  bool at_end_ = true;
};

}  // namespace ingot::server
