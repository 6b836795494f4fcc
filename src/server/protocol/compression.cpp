#include "server/protocol/compression.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "core/fail.h"

namespace ingot::server {
namespace {

/// Added to the bits of the window's size, these choose zlib's framing.
constexpr int kWriteGzip = 16;
constexpr int kReadGzipOrDeflate = 32;

/// zlib counts bytes in 32 bits.
constexpr std::size_t kLargestInput = 1 << 30;

/// The output of one call of zlib.
class Piece {
 public:
  explicit Piece(z_stream& stream) : stream_(stream) {
    stream.next_out = reinterpret_cast<Bytef*>(bytes_.data());
    stream.avail_out = bytes_.size();
  }

  [[nodiscard]] std::string_view written() const {
    return {bytes_.data(), bytes_.size() - stream_.avail_out};
  }

 private:
  const z_stream& stream_;
  std::array<char, 32 << 10> bytes_;
};

/// Moves the start of `bytes` to the stream, unless that still has input.
void refill(z_stream& stream, std::string_view& bytes) {
  if (stream.avail_in > 0) return;
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = std::min(bytes.size(), kLargestInput);
  bytes.remove_prefix(stream.avail_in);
}

class Compressor {
 public:
  Compressor(Coding coding, std::size_t input_size) {
    // For a small body, clearing zlib's usual tables would take longer than the work itself.
    const int window_bits = std::clamp<int>(std::bit_width(input_size), 9, MAX_WBITS);
    const int memory_level = window_bits - 7;
    if (deflateInit2(&stream_, level_, Z_DEFLATED,
                     window_bits + (coding == Coding::kGzip ? kWriteGzip : 0), memory_level,
                     Z_DEFAULT_STRATEGY) != Z_OK) {
      throw std::bad_alloc();
    }
    output_.reserve(deflateBound(&stream_, input_size));
  }
  Compressor(const Compressor&) = delete;
  ~Compressor() { deflateEnd(&stream_); }

  void add(std::string_view bytes, int level = Z_BEST_SPEED) {
    if (level != level_) {
      run({}, Z_BLOCK);
      const Piece piece(stream_);
      deflateParams(&stream_, level_ = level, Z_DEFAULT_STRATEGY);
      output_ += piece.written();
    }
    run(bytes, Z_NO_FLUSH);
  }

  std::string finish() {
    run({}, Z_FINISH);
    return std::move(output_);
  }

 private:
  void run(std::string_view bytes, int flush) {
    do {
      refill(stream_, bytes);
      const Piece piece(stream_);
      deflate(&stream_, flush);
      output_ += piece.written();
    } while (stream_.avail_out == 0 || stream_.avail_in > 0 || !bytes.empty());
  }

  z_stream stream_{};
  int level_ = Z_BEST_SPEED;
  std::string output_;
};

/// Most floats shrink by a few percent, at a cost far above that of sending them, and many clients
/// accept compression without having been told to. So a large part is judged by a sample.
int level_for(std::string_view bytes) {
  constexpr std::size_t kSampleSize = 4 << 10;
  if (bytes.size() < 4 * kSampleSize) return Z_BEST_SPEED;
  Compressor trial(Coding::kDeflate, kSampleSize);
  trial.add(bytes.substr(bytes.size() / 2, kSampleSize));
  return trial.finish().size() < kSampleSize * 7 / 8 ? Z_BEST_SPEED : Z_NO_COMPRESSION;
}

}  // namespace

std::string compress(std::span<const std::string_view> parts, Coding coding) {
  std::size_t size = 0;
  for (const std::string_view part : parts) size += part.size();
  Compressor compressor(coding, size);
  for (const std::string_view part : parts) compressor.add(part, level_for(part));
  return compressor.finish();
}

Decompressor::Decompressor() : stream_(std::make_unique<z_stream>()) {
  if (inflateInit2(stream_.get(), MAX_WBITS + kReadGzipOrDeflate) != Z_OK) throw std::bad_alloc();
}

Decompressor::~Decompressor() { inflateEnd(stream_.get()); }

bool Decompressor::feed(std::string_view bytes, const std::function<bool(std::string_view)>& sink) {
  z_stream& stream = *stream_;
  while (!bytes.empty() || stream.avail_in > 0 || (!at_end_ && stream.avail_out == 0)) {
    // gzip lets one stream follow another.
    if (at_end_) inflateReset(&stream);
    refill(stream, bytes);
    const Piece piece(stream);
    const int status = inflate(&stream, Z_NO_FLUSH);
    if (status == Z_MEM_ERROR) throw std::bad_alloc();
    if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR) {
      fail(Code::kInvalidArgument,
           "the request's body is not compressed as its Content-Encoding says: {}",
           stream.msg != nullptr ? stream.msg : zError(status));
    }
    at_end_ = status == Z_STREAM_END;
    if (!sink(piece.written())) return false;
  }
  return true;
}

void Decompressor::finish() const {
  if (!at_end_) fail(Code::kInvalidArgument, "the request's compressed body is cut short");
}

}  // namespace ingot::server
