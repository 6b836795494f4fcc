// An .ingot file and a checkpoint for it. The file is opened, and its code never runs.
//
// No mutation of a whole file would pass its checksums, so the input is its parts, each of which is
// "PART", a kind, a variant and the contents. They are laid out and summed here. An input that does
// not begin with a part is the file itself.
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "../harness.h"
#include "ingot/checkpoint.h"
#include "runtime/checksum.h"
#include "runtime/executable.h"
#include "runtime/training/checkpoint.h"

namespace ingot::fuzzing {
namespace {

using namespace runtime;

constexpr std::string_view kMark = "PART";
/// Kinds besides those of the sections.
constexpr std::uint8_t kCheckpoint = 254;
constexpr std::uint8_t kDamage = 255;  ///< Combined by XOR with the end of the table and footer.
constexpr std::size_t kMostSections = 32;

template <typename T>
std::string_view bytes_of(const T& record) {
  return {reinterpret_cast<const char*>(&record), sizeof record};
}

std::uint64_t sum_of(std::string_view bytes) { return checksum(std::as_bytes(std::span(bytes))); }

std::size_t alignment_of(std::uint32_t kind) {
  const bool paged = kind == INGOT_SECTION_CODE || kind == INGOT_SECTION_WEIGHTS ||
                     kind == INGOT_SECTION_GPU_WEIGHTS || kind == INGOT_SECTION_STATE;
  return paged ? INGOT_PAGE_SIZE : 8;
}

void finish(std::string& file, std::vector<ingot_file_section> table, std::string_view damage) {
  file.resize(round_up(file.size(), 8));
  const std::size_t table_offset = file.size();
  for (std::size_t i = 0; i < table.size(); ++i) {
    const std::size_t end = i + 1 < table.size() ? table[i + 1].offset : table_offset;
    table[i].checksum = sum_of(std::string_view(file).substr(0, end).substr(table[i].offset));
    file += bytes_of(table[i]);
  }
  const ingot_file_footer footer = {INGOT_FOOTER_MAGIC, INGOT_FORMAT_VERSION,
                                    static_cast<std::uint32_t>(table.size()), table_offset};
  file += bytes_of(footer).substr(0, offsetof(ingot_file_footer, checksum));
  for (std::size_t back = 1; back <= std::min(damage.size(), file.size()); ++back) {
    file[file.size() - back] ^= damage[damage.size() - back];
  }
  std::uint64_t start = 0;
  std::memcpy(&start, &file[file.size() - sizeof start], sizeof start);
  file += bytes_of(sum_of(std::string_view(file).substr(std::min(start, file.size()))));
}

std::string with_checksum(std::string checkpoint) {
  ingot_checkpoint_header header{};
  if (checkpoint.size() < sizeof header) return checkpoint;
  std::memcpy(&header, checkpoint.data(), sizeof header);
  const std::size_t size =
      sizeof header + header.tensor_count * sizeof(ingot_checkpoint_tensor) + header.strings_size;
  header.checksum = 0;
  checkpoint.replace(0, sizeof header, bytes_of(header));
  header.checksum = sum_of(std::string_view(checkpoint).substr(0, size));
  return checkpoint.replace(0, sizeof header, bytes_of(header));
}

struct Files {
  std::string_view executable;
  std::string checkpoint;
};

Files assemble(std::string_view input) {
  if (!input.starts_with(kMark)) return {input};
  Files files;
  static std::string file;  // Fresh pages would take most of the time.
  file.clear();
  std::vector<ingot_file_section> table;
  std::string_view damage;
  while (input.size() >= kMark.size() + 2 && table.size() < kMostSections) {
    const auto kind = static_cast<std::uint8_t>(input[kMark.size()]);
    const auto variant = static_cast<std::uint8_t>(input[kMark.size() + 1]);
    input.remove_prefix(kMark.size() + 2);
    const std::string_view contents = input.substr(0, input.find(kMark));
    input.remove_prefix(contents.size());
    if (kind == kCheckpoint) {
      files.checkpoint = with_checksum(std::string(contents));
    } else if (kind == kDamage) {
      damage = contents;
    } else {
      file.resize(round_up(file.size(), alignment_of(kind)));
      table.push_back({kind, variant, file.size(), contents.size()});
      file += contents;
    }
  }
  finish(file, std::move(table), damage);
  files.executable = file;
  return files;
}

void check_status(ingot_status status) {
  expect(status == INGOT_OK || status == INGOT_INVALID_ARGUMENT || status == INGOT_UNSUPPORTED,
         ingot_error_message());
}

/// The sanitizers do not see past the end of a mapped section, so this does.
void check_string(const ingot_executable& executable, const char* text) {
  const auto strings = executable.file.section<char>(INGOT_SECTION_STRINGS);
  expect(text >= strings.data() && text + std::strlen(text) < strings.data() + strings.size(),
         "a string lies outside the strings");
}

void check_specs(const ingot_executable& executable, std::span<const ingot_tensor_spec> specs) {
  for (const ingot_tensor_spec& spec : specs) {
    check_string(executable, spec.name);
    expect(ingot_dtype_size(spec.dtype) > 0 && spec.rank >= 0 && spec.rank <= INGOT_MAX_RANK,
           "a tensor has an impossible type");
    for (int axis = 0; axis < spec.rank; ++axis) {
      check_string(executable, spec.dim_names[axis]);
      expect(spec.dims[axis] >= -1 && spec.dims[axis] <= INGOT_MAX_EXTENT, "an impossible extent");
    }
  }
}

void check_description(const ingot_executable& executable) {
  check_string(executable, executable.target);
  check_string(executable, executable.source_digest);
  check_specs(executable, executable.inputs);
  check_specs(executable, executable.outputs);
  for (const TrainingProgram& program : executable.training.programs) {
    check_specs(executable, program.inputs);
    check_specs(executable, program.outputs);
  }
  const auto values = executable.file.section<std::int64_t>(INGOT_SECTION_LABELS);
  for (std::size_t output = 0; output < executable.outputs.size(); ++output) {
    const ingot_labels* labels = ingot_output_labels(&executable, output);
    if (labels == nullptr) continue;
    if (labels->texts == nullptr) {
      expect(labels->integers + labels->count <= values.data() + values.size(), "stray labels");
      continue;
    }
    for (const char* text : std::span(labels->texts, labels->count)) check_string(executable, text);
  }
}

void resume(const TrainingPlan& plan, std::string_view checkpoint) {
  // A file may declare any amount of state for its optimiser, as its code may ask for any memory.
  if (!plan.trains() || plan.state_bytes > std::size_t{1} << 20) return;
  TrainingState state;
  expect(state.start(plan), "there is no memory for the state");
  check_status(load_checkpoint(plan, state, MemoryFile(checkpoint).path().c_str(), 1));
}

void open_files(const Files& files) {
  // With `cpu_only`, no GPU's driver is loaded.
  const ingot_open_options options = {.size = sizeof options, .threads = 1, .cpu_only = 1};
  ingot_executable* executable = nullptr;
  check_status(open_descriptor(MemoryFile(files.executable).descriptor(), "input", &options,
                               /*allow_foreign=*/true, &executable));
  if (executable == nullptr) return;
  check_description(*executable);
  resume(executable->training, files.checkpoint);
  ingot_close(executable);
}

}  // namespace
}  // namespace ingot::fuzzing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace ingot::fuzzing;
  open_files(assemble({reinterpret_cast<const char*>(data), size}));
  return 0;
}
