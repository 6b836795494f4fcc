#include "compiler/container.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cerrno>
#include <cstddef>
#include <cstring>
#include <fstream>

#include "core/fail.h"
#include "ingot/format.h"

namespace ingot::compiler {
namespace {

template <typename T>
std::string_view bytes_of(const std::vector<T>& records) {
  return {reinterpret_cast<const char*>(records.data()), records.size() * sizeof(T)};
}

class SectionWriter {
 public:
  explicit SectionWriter(const std::filesystem::path& path) {
    file_.exceptions(std::ios::failbit | std::ios::badbit);
    file_.open(path, std::ios::in | std::ios::out | std::ios::binary | std::ios::trunc);
  }

  void add(ingot_section_kind kind, std::size_t variant, std::size_t alignment,
           const std::function<void(std::ostream&)>& write) {
    const std::uint64_t offset = align(alignment);
    write(file_);
    table_.push_back({kind, static_cast<std::uint32_t>(variant), offset, align(1) - offset, 0});
  }

  void add(ingot_section_kind kind, std::string_view bytes) {
    add(kind, 0, alignof(std::uint64_t), [&](std::ostream& out) { out << bytes; });
  }

  void finish() {
    const std::uint64_t table_offset = align(alignof(std::uint64_t));
    for (std::size_t i = 0; i < table_.size(); ++i) {
      table_[i].checksum =
          checksum(table_[i].offset, i + 1 < table_.size() ? table_[i + 1].offset : table_offset);
    }
    const ingot_file_footer footer{INGOT_FOOTER_MAGIC, INGOT_FORMAT_VERSION,
                                   static_cast<std::uint32_t>(table_.size()), table_offset, 0};
    file_.seekp(0, std::ios::end);
    file_ << bytes_of(table_)
          << bytes_of(std::vector{footer}).substr(0, offsetof(ingot_file_footer, checksum));
    const std::uint64_t sum = checksum(table_offset, align(1));
    file_.seekp(0, std::ios::end);
    file_ << bytes_of(std::vector{sum});
    file_.close();
  }

 private:
  // Pads the file, and returns its size.
  std::uint64_t align(std::size_t alignment) {
    const auto size = static_cast<std::uint64_t>(file_.tellp());
    const std::size_t padding = -size % alignment;
    file_ << std::string(padding, '\0');
    return size + padding;
  }

  std::uint64_t checksum(std::uint64_t begin, std::uint64_t end) {
    file_.seekg(static_cast<std::streamoff>(begin));
    std::uint64_t sum = 0;
    std::string chunk;
    for (std::uint64_t index = 0; begin < end; ++index, begin += chunk.size()) {
      chunk.resize(std::min<std::uint64_t>(end - begin, INGOT_CHECKSUM_CHUNK));
      file_.read(chunk.data(), std::ssize(chunk));
      sum += XXH3_64bits_withSeed(chunk.data(), chunk.size(), index);
    }
    return sum;
  }

  std::fstream file_;
  std::vector<ingot_file_section> table_;
};

class Metadata {
 public:
  explicit Metadata(const Contents& contents) {
    const graph::Module& module = contents.module;
    model_.push_back({string(contents.source_digest), string(INGOT_VERSION)});
    for (std::size_t i = 0; i < module.input_names.size(); ++i) {
      add_tensor(module.input_names[i], *module.main.parameters[i], module.symbols);
    }
    for (std::size_t i = 0; i < module.output_names.size(); ++i) {
      add_tensor(module.output_names[i], *module.main.results[i], module.symbols);
    }
    for (const codegen::Variant& variant : contents.variants) {
      programs_.push_back({
          .name = string("main"),
          .variant = static_cast<std::uint32_t>(variants_.size()),
          .entry = variant.image.entry,
          .input_count = static_cast<std::uint32_t>(module.input_names.size()),
          .output_count = static_cast<std::uint32_t>(module.output_names.size()),
          .flags = contents.batching_obstacle ? 0 : INGOT_PROGRAM_ROWS_INDEPENDENT,
          .batching_obstacle = string(contents.batching_obstacle.value_or("")),
      });
      const codegen::InstructionSet& instructions = variant.target->instructions;
      variants_.push_back({string(variant.target->name), string(instructions.architecture),
                           string(instructions.features)});
    }
  }

  void write(SectionWriter& out) const {
    out.add(INGOT_SECTION_STRINGS, strings_);
    out.add(INGOT_SECTION_MODEL, bytes_of(model_));
    out.add(INGOT_SECTION_VARIANTS, bytes_of(variants_));
    out.add(INGOT_SECTION_PROGRAMS, bytes_of(programs_));
    out.add(INGOT_SECTION_TENSORS, bytes_of(tensors_));
    out.add(INGOT_SECTION_DIMS, bytes_of(dims_));
  }

 private:
  std::uint32_t string(std::string_view text) {
    const auto offset = static_cast<std::uint32_t>(strings_.size());
    strings_.append(text).push_back('\0');
    return offset;
  }

  void add_tensor(const std::string& name, const graph::Type& type, const graph::Symbols& symbols) {
    tensors_.push_back({string(name), static_cast<std::uint32_t>(type.dtype),
                        static_cast<std::uint32_t>(type.shape.size()),
                        static_cast<std::uint32_t>(dims_.size())});
    for (const graph::Dim& extent : type.shape) {
      const std::string symbol = extent.symbol_name().value_or("");
      dims_.push_back({extent.constant().value_or(Extent::kFree),
                       string(symbols.is_named(symbol) ? symbol : "")});
    }
  }

  std::string strings_;
  std::vector<ingot_file_model> model_;
  std::vector<ingot_file_variant> variants_;
  std::vector<ingot_file_program> programs_;
  std::vector<ingot_file_tensor> tensors_;
  std::vector<ingot_file_dim> dims_;
};

}  // namespace

void write_container(const std::filesystem::path& path, const Contents& contents) try {
  SectionWriter out(path);
  for (std::size_t index = 0; index < contents.variants.size(); ++index) {
    const codegen::Variant& variant = contents.variants[index];
    std::string code = variant.image.bytes;
    code.replace(INGOT_HEAD_MAGIC_OFFSET, std::strlen(INGOT_HEAD_MAGIC), INGOT_HEAD_MAGIC);
    out.add(INGOT_SECTION_CODE, index, INGOT_PAGE_SIZE, [&](std::ostream& file) { file << code; });
    out.add(INGOT_SECTION_WEIGHTS, index, INGOT_PAGE_SIZE,
            [&](std::ostream& file) { variant.weights.write(file); });
  }
  Metadata(contents).write(out);
  out.add(INGOT_SECTION_REPORT, contents.report);
  if (!contents.session_record.empty()) out.add(INGOT_SECTION_SESSION, contents.session_record);
  out.finish();
} catch (const std::ios::failure&) {
  fail(Code::kUnavailable, "cannot write the executable to {}: {}", path.string(),
       std::generic_category().message(errno));
}

}  // namespace ingot::compiler
