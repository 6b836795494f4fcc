#include "fake_file.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "runtime/cpu.h"

namespace ingot::runtime {
namespace {

template <typename T>
std::string bytes_of(const std::vector<T>& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(T)};
}

/// Jumps to the function whose address is at `index` in the weights.
std::string jump_to(std::uint32_t index) {
  static_assert(offsetof(ingot_abi_call, weights) == 16);
#ifdef __x86_64__
  return "\x48\x8B\x47\x10\xFF\xA0" + bytes_of(std::vector{8 * index});
#else
  return bytes_of(std::vector<std::uint32_t>{0xF9400801, 0xF9400021 | index << 10, 0xD61F0020});
#endif
}

std::string code_for(std::size_t program_count) {
  std::string code("\177ELF\2\1\1\0\0INGOT", 14);
  for (std::uint32_t i = 0; i < program_count; ++i) {
    code.resize(FakeFile::entry(i));
    code += jump_to(i);
  }
  return code;
}

}  // namespace

std::uint64_t checksum_of(std::string_view bytes) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i * INGOT_CHECKSUM_CHUNK < bytes.size(); ++i) {
    const std::string_view chunk = bytes.substr(i * INGOT_CHECKSUM_CHUNK, INGOT_CHECKSUM_CHUNK);
    sum += XXH3_64bits_withSeed(chunk.data(), chunk.size(), i);
  }
  return sum;
}

FakeFile::FakeFile(ingot_abi_program program) {
  dims = {{.size = -1, .name = add_string("batch")}, {.size = 2}};
  for (const char* name : {"x", "y", "z"}) {
    tensors.push_back({.name = add_string(name), .dtype = INGOT_FLOAT32, .rank = 2});
  }
  add_variant("first", host_architecture(), "", program);
}

std::uint32_t FakeFile::add_string(const std::string& text) {
  strings += text + '\0';
  return strings.size() - text.size() - 1;
}

void FakeFile::add_variant(const std::string& target, const std::string& architecture,
                           const std::string& features, ingot_abi_program program) {
  programs.push_back({.name = add_string("main"),
                      .variant = static_cast<std::uint32_t>(variants.size()),
                      .entry = entry(0),
                      .input_count = 1,
                      .output_count = 2,
                      .flags = INGOT_PROGRAM_ROWS_INDEPENDENT});
  variants.push_back({add_string(target), add_string(architecture), add_string(features)});
  weights.push_back(bytes_of(std::vector{program}));
}

std::string FakeFile::bytes() const {
  std::string file;
  std::vector<ingot_file_section> table;
  const auto pad = [&](std::size_t alignment) {
    file.append(-file.size() % alignment, '\0');
    if (!table.empty()) table.back().checksum = checksum_of(file.substr(table.back().offset));
  };
  const auto add = [&](std::uint32_t kind, const std::string& data, std::uint32_t variant = 0) {
    pad(kind <= INGOT_SECTION_WEIGHTS || kind == INGOT_SECTION_STATE ? INGOT_PAGE_SIZE : 8);
    table.push_back({kind, variant, file.size(), data.size()});
    file += data;
  };
  for (std::uint32_t i = 0; i < weights.size(); ++i) {
    add(INGOT_SECTION_CODE, code_for(programs.size()), i);
    add(INGOT_SECTION_WEIGHTS, weights[i], i);
  }
  add(INGOT_SECTION_STRINGS, strings);
  add(INGOT_SECTION_MODEL, bytes_of(std::vector<ingot_file_model>(1)));
  add(1000, "a kind of section that a later release adds");
  add(INGOT_SECTION_VARIANTS, bytes_of(variants));
  add(INGOT_SECTION_PROGRAMS, bytes_of(programs));
  add(INGOT_SECTION_TENSORS, bytes_of(tensors));
  add(INGOT_SECTION_DIMS, bytes_of(dims));
  if (!label_lists.empty()) add(INGOT_SECTION_LABEL_LISTS, bytes_of(label_lists));
  if (!labels.empty()) add(INGOT_SECTION_LABELS, bytes_of(labels));
  if (!training.empty()) add(INGOT_SECTION_TRAINING, bytes_of(training));
  if (!bindings.empty()) add(INGOT_SECTION_BINDINGS, bytes_of(bindings));
  if (!state_tensors.empty()) add(INGOT_SECTION_STATE_TENSORS, bytes_of(state_tensors));
  if (!state.empty()) add(INGOT_SECTION_STATE, state);
  add(INGOT_SECTION_REPORT, "{}");
  pad(8);

  ingot_file_footer footer = {INGOT_FOOTER_MAGIC, format_version,
                              static_cast<std::uint32_t>(table.size()), file.size()};
  const std::string covered = bytes_of(table) + bytes_of(std::vector{footer});
  footer.checksum = checksum_of(covered.substr(0, covered.size() - sizeof footer.checksum));
  return file + bytes_of(table) + bytes_of(std::vector{footer});
}

Opened::Opened(const std::string& bytes, const ingot_open_options* options) {
  const int file = memfd_create("fake", 0);
  EXPECT_EQ(write(file, bytes.data(), bytes.size()), bytes.size());
  ingot_executable* handle = nullptr;
  status = ingot_open(("/proc/self/fd/" + std::to_string(file)).c_str(), options, &handle);
  if (status != INGOT_OK) message = ingot_error_message();
  executable.reset(handle, ingot_close);
  close(file);
}

}  // namespace ingot::runtime
