#include "runtime/tool/tensor_files.h"

#include <sys/stat.h>

#include <cerrno>
#include <cstdio>
#include <cstring>

#include "runtime/status.h"

namespace ingot::runtime {
namespace {

Text names_of(std::span<const ingot_tensor_spec> specs) {
  Text names;
  for (const ingot_tensor_spec& spec : specs) {
    names.append("%s'%s'", &spec == specs.data() ? "" : ", ", spec.name);
  }
  if (specs.empty()) names.append("none");
  return names;
}

/// Names and paths may both hold '=', so the longest name that fits wins.
const ingot_tensor_spec* spec_named_by(const char* argument,
                                       std::span<const ingot_tensor_spec> specs) {
  const ingot_tensor_spec* best = nullptr;
  for (const ingot_tensor_spec& spec : specs) {
    const std::size_t length = std::strlen(spec.name);
    if (std::strncmp(argument, spec.name, length) == 0 && argument[length] == '=' &&
        (best == nullptr || length > std::strlen(best->name))) {
      best = &spec;
    }
  }
  return best;
}

}  // namespace

ingot_status read_named_files(std::span<const char* const> arguments,
                              std::span<const ingot_tensor_spec> specs, const char* role,
                              Array<NpyArray>& arrays) {
  if (!arrays.reset(specs.size())) return out_of_memory();
  for (const char* argument : arguments) {
    const ingot_tensor_spec* spec = spec_named_by(argument, specs);
    if (spec == nullptr) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "unknown %s '%.*s': expected %s", role,
                        static_cast<int>(std::strcspn(argument, "=")), argument,
                        names_of(specs).c_str());
    }
    NpyArray& array = arrays[static_cast<std::size_t>(spec - specs.data())];
    if (array.dtype != 0) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "%s '%s' is given twice", role, spec->name);
    }
    INGOT_TRY(read_npy(argument + std::strlen(spec->name) + 1, array,
                       /*allow_unicode=*/std::strcmp(role, "output") == 0));
  }
  return INGOT_OK;
}

ingot_status read_inputs(std::span<const char* const> arguments,
                         std::span<const ingot_tensor_spec> specs, Array<NpyArray>& arrays) {
  INGOT_TRY(read_named_files(arguments, specs, "input", arrays));
  for (std::size_t i = 0; i < specs.size(); ++i) {
    if (arrays[i].dtype == 0) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                        "missing input '%s': expected %s. Give it with --input %s=FILE.npy.",
                        specs[i].name, names_of(specs).c_str(), specs[i].name);
    }
  }
  return INGOT_OK;
}

ingot_status write_output(const char* folder, const char* name, const ingot_input& tensor) {
  Array<char> path;
  if (!path.reset(std::strlen(folder) + 3 * std::strlen(name) + sizeof "/.npy")) {
    return out_of_memory();
  }
  char* end = path.data();
  for (const char* next = folder; *next != '\0'; ++next) {
    *end++ = *next;
    if ((next[1] == '/' || next[1] == '\0') && mkdir(path.data(), 0777) != 0 && errno != EEXIST) {
      return fail_with_errno("make the folder", path.data());
    }
  }
  if (end != path.data()) *end++ = '/';
  for (const char* next = name; *next != '\0'; ++next) {
    const auto byte = static_cast<unsigned char>(*next);
    const bool escaped = byte == '/' || byte == '%' || byte < ' ';
    end += std::snprintf(end, sizeof "%XX", escaped ? "%%%02X" : "%c", byte);
  }
  std::memcpy(end, ".npy", sizeof ".npy");
  return write_npy(path.data(), tensor);
}

}  // namespace ingot::runtime
