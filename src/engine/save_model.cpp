#include "engine/save_model.h"

#include <unistd.h>

#include <random>

#include "core/fail.h"
#include "engine/status.h"
#include "onnx/external_data.h"
#include "runtime/atomic_write.h"

namespace ingot {
namespace {

namespace fs = std::filesystem;

std::string data_name(const fs::path& model, std::uint32_t nonce) {
  return fmt::format("{}.{:08x}.data", model.filename().string(), nonce);
}

/// The files of data that an earlier save_model wrote for the model at `path`.
std::vector<fs::path> earlier_data(const fs::path& path) {
  std::vector<fs::path> files;
  try {
    const File file(path, O_RDONLY | O_NONBLOCK);
    files = onnx::external_data_files(Mapping(file).bytes(), path);
  } catch (const Error&) {
    return {};  // There is no model there.
  }
  std::erase_if(files, [&](const fs::path& file) {
    const std::string nonce = file.stem().extension().string();
    return nonce.empty() ||
           file.filename() != data_name(path, std::strtoul(nonce.c_str() + 1, nullptr, 16));
  });
  return files;
}

void write_model(const fs::path& path, const std::string& bytes) {
  check(runtime::write_atomically(path.c_str(), {std::as_bytes(std::span(bytes))}));
}

void write_with_data(onnx::ServingModel& model, const fs::path& path) {
  const std::string name = data_name(path, std::random_device()());
  File data(path.parent_path() / name, O_WRONLY | O_CREAT | O_EXCL);
  try {
    const std::string bytes = std::move(model).serialize(
        name, [&](std::span<const std::byte> part) { data.write(part); });
    if (fsync(data.descriptor()) != 0) fail_with_errno("write", data.name());
    write_model(path, bytes);
  } catch (...) {
    unlink(data.name().c_str());
    throw;
  }
}

}  // namespace

void save_model(const Source& source, const onnx::ServingRequest& request, const fs::path& path) {
  source.check_not_its_data(path);
  if (const auto altered = source.altered_data()) {
    fail(Code::kUnavailable,
         "cannot save '{}': the model's weights in '{}' have changed since the session read them. "
         "Restore that file; save_checkpoint works without it",
         path.string(), altered->string());
  }
  onnx::ServingModel model(source.path(), source.origin(), request);
  const std::vector<fs::path> replaced = earlier_data(path);
  make_folder_for(path);
  if (model.fits_one_file()) {
    write_model(path, std::move(model).serialize());
  } else {
    write_with_data(model, path);
  }
  for (const fs::path& file : replaced) {
    if (!source.keeps_data_in(file)) unlink(file.c_str());
  }
}

}  // namespace ingot
