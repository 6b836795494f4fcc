#include "engine/source.h"

#include <algorithm>
#include <climits>

#include "core/fail.h"
#include "engine/digest.h"
#include "onnx/external_data.h"
#include "onnx/reader.h"

namespace ingot {
namespace {

/// Protobuf's limit on a message.
constexpr std::size_t kLargestModel = INT_MAX;

[[noreturn]] void too_large(const std::string& name) {
  fail(Code::kInvalidArgument,
       "'{}' is larger than the 2 GB that an ONNX file can be. Save its weights as external data.",
       name);
}

}  // namespace

Source::Source(File& model, int threads)
    : copy_(File::in_memory(model.name())), origin_(model.name()), threads_(threads) {
  if (model.size() > kLargestModel) too_large(model.name());
  std::vector<std::byte> buffer(std::size_t{256} << 10);
  std::size_t total = 0;
  while (const std::size_t count = model.read(buffer)) {
    total += count;
    if (total > kLargestModel) too_large(model.name());
    copy_.write({buffer.data(), count});
  }
  hash();
}

Source::Source(std::span<const std::byte> model, int threads)
    : copy_(File::in_memory("the model")), threads_(threads) {
  copy_.write(model);
  hash();
}

std::filesystem::path Source::path() const {
  return fmt::format("/proc/self/fd/{}", copy_.descriptor());
}

onnx::ModelDef Source::read() const { return onnx::read_model(path(), origin_); }

void Source::hash() {
  const Mapping mapping(copy_);
  const auto paths = onnx::external_data_files(mapping.bytes(), origin_);
  digest_ = digest_contents(mapping.bytes(), threads_);
  if (paths.empty()) return;
  std::vector<std::string> digests = {digest_};
  for (const std::filesystem::path& path : paths) {
    digests.push_back(externals_.emplace_back(examine(path)).digest);
  }
  digest_ = digest_parts(digests);
}

Source::External Source::examine(const std::filesystem::path& path) const {
  const File file(path);
  const struct stat status = file.status();
  // The digest would miss a change that was undone, and the time one within a tick of its clock.
  return {path, digest_contents(file, threads_),
          fmt::format("{} {} {} {}", status.st_dev, status.st_ino, status.st_mtim.tv_sec,
                      status.st_mtim.tv_nsec)};
}

void Source::check_unchanged() const {
  for (const External& before : externals_) {
    const External after = examine(before.path);
    if (after.digest != before.digest || after.identity != before.identity) {
      fail(Code::kUnavailable,
           "'{}' changed while the model was being compiled. Try again once it is written.",
           before.path.string());
    }
  }
}

std::optional<std::filesystem::path> Source::altered_data() const {
  for (const External& before : externals_) {
    if (examine(before.path).digest != before.digest) return before.path;
  }
  return {};
}

bool Source::keeps_data_in(const std::filesystem::path& path) const {
  std::error_code ignored;  // Then one of them does not exist.
  return std::ranges::any_of(externals_, [&](const External& external) {
    return std::filesystem::equivalent(external.path, path, ignored);
  });
}

void Source::check_not_its_data(const std::filesystem::path& path) const {
  if (!keeps_data_in(path)) return;
  fail(Code::kInvalidArgument, "cannot write '{}': the model '{}' keeps its weights there",
       path.string(), origin_.string());
}

}  // namespace ingot
