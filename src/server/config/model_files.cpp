#include "server/config/model_files.h"

#include <algorithm>
#include <charconv>
#include <sstream>

#include "core/fail.h"
#include "core/log.h"
#include "core/utf8.h"
#include "engine/file.h"
#include "server/config/findings.h"
#include "server/protocol/packing.h"

namespace ingot::server {
namespace {

namespace fs = std::filesystem;

std::string read_bytes(const fs::path& path) {
  // Without O_NONBLOCK, a named pipe would block before it could be refused.
  const File file(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(file.status().st_mode)) {
    fail(Code::kInvalidArgument, "'{}' is not a regular file", file.name());
  }
  std::string bytes(file.size(), '\0');
  bytes.resize(file.read_at(0, std::as_writable_bytes(std::span(bytes))));
  return bytes;
}

/// Blames `field` for a file that cannot be read.
std::string read_for(const Config& config, const std::string& field, const fs::path& path,
                     std::string (*read)(const fs::path&)) {
  try {
    return read(path);
  } catch (const Error& error) {
    config.fail(field, "cannot be read: {}", error.what());
  }
}

std::set<std::int64_t> versions_in(const fs::path& folder, bool silent) {
  std::set<std::int64_t> versions;
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  if (error) fail(Code::kNotFound, "cannot list '{}': {}", folder.string(), error.message());
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos || !entry.is_directory(error)) {
      continue;
    }
    std::int64_t version = 0;
    std::from_chars(name.data(), name.data() + name.size(), version);
    if (std::to_string(version) == name) {
      versions.insert(version);
    } else if (!silent) {
      log::warning("'{}' is ignored: a version has no leading zero, and fits in 63 bits",
                   entry.path().string());
    }
  }
  return versions;
}

/// Triton would load this library, and let it decide which requests share a batch.
void warn_of_batch_strategy(const fs::path& folder) {
  const fs::path library = folder / "batchstrategy.so";
  if (std::error_code ignored; fs::exists(library, ignored)) {
    log::warning("'{}' is ignored: Ingot forms batches by the configuration alone",
                 library.string());
  }
}

}  // namespace

std::string read_text(const fs::path& path) {
  std::string text(without_byte_order_mark(read_bytes(path)));
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    fail(Code::kInvalidArgument, "'{}' is UTF-16: save it as UTF-8", path.string());
  }
  // Where CR alone ends the lines, a comment would run to the end of the file.
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  return text;
}

fs::path resolve_file(const Config& config, const std::string& field, const fs::path& model_folder,
                      const std::string& subfolder, const std::string& name) {
  const fs::path relative = (fs::path(subfolder) / name).lexically_normal();
  if (name.empty() || name.find('\0') != std::string::npos) config.fail(field, "is no file name");
  // A model without a folder comes from the program that holds the server, and not from a client.
  if (!model_folder.empty() && (relative.is_absolute() || *relative.begin() == "..")) {
    config.fail(field, "is '{}', which is outside the model's folder", name);
  }
  return model_folder / relative;
}

std::vector<std::int64_t> versions_to_serve(const Config& config, const fs::path& model_folder) {
  const std::set<std::int64_t> present = versions_in(model_folder, config.is_silent());
  if (present.empty()) {
    fail(Code::kNotFound,
         "'{}' has no version: expected a folder in it named by a number, such as 1",
         model_folder.string());
  }
  std::vector<std::int64_t> versions(present.begin(), present.end());
  const inference::ModelVersionPolicy& policy = config->version_policy();
  if (policy.has_specific()) {
    const auto& wanted = policy.specific().versions();
    std::erase_if(versions, [&](auto version) { return std::ranges::count(wanted, version) == 0; });
    for (const std::int64_t version : wanted) {
      if (versions.empty() || present.contains(version)) continue;
      config.warn("version_policy", fmt::format("names version {}, which has no folder", version));
    }
  } else if (!policy.has_all()) {
    const std::size_t count = policy.has_latest() ? policy.latest().num_versions() : 1;
    versions.erase(versions.begin(), versions.end() - std::min<long>(count, std::ssize(versions)));
  }
  if (versions.empty()) {
    config.fail("version_policy", "picks none of the versions, which are {}",
                fmt::join(present, ", "));
  }
  if (!config.is_silent()) {
    warn_of_batch_strategy(model_folder);
    for (const std::int64_t version : versions) {
      warn_of_batch_strategy(model_folder / std::to_string(version));
    }
  }
  return versions;
}

std::vector<std::vector<std::string>> read_labels(const Config& config,
                                                  const fs::path& model_folder) {
  std::vector<std::vector<std::string>> labels;
  for (int i = 0; i < config->output_size(); ++i) {
    const std::string& name = config->output(i).label_filename();
    if (name.empty()) {
      if (auto own = noted_labels(config, config->output(i).name()); !own.empty()) {
        labels.resize(config->output_size());
        labels[i] = std::move(own);
      }
      continue;
    }
    const std::string field = element_of("output", i) + ".label_filename";
    std::istringstream lines(
        read_for(config, field, resolve_file(config, field, model_folder, "", name), read_text));
    labels.resize(config->output_size());
    for (std::string line; std::getline(lines, line);) {
      if (line.ends_with('\r')) line.pop_back();
      labels[i].push_back(line);
    }
  }
  return labels;
}

Tensor read_tensor(const Config& config, const std::string& field, const fs::path& path,
                   const TensorSpec& input, Shape shape) {
  std::string bytes = read_for(config, field, path, read_bytes);
  // As under Triton, one file may serve samples of several sizes.
  if (input.dtype != DType::kBytes) {
    bytes.resize(std::min(bytes.size(), byte_size(input.dtype, shape)));
  }
  try {
    return unpacked(input, std::move(shape), std::as_bytes(std::span(bytes)));
  } catch (const Error& error) {
    config.fail(field, "does not hold the data of {}", error.what());
  }
}

Tensor zeros(DType dtype, Shape shape) {
  if (dtype == DType::kBytes) {
    const std::vector<std::string_view> texts(byte_size(dtype, shape) / size_of(dtype));
    return Tensor::of_bytes(std::move(shape), texts);
  }
  Tensor tensor(dtype, std::move(shape));
  std::fill_n(tensor.data(), tensor.byte_size(), std::byte{0});
  return tensor;
}

}  // namespace ingot::server
