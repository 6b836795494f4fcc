#include "runtime/training/checkpoint.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "ingot/checkpoint.h"
#include "runtime/atomic_write.h"
#include "runtime/checksum.h"
#include "runtime/status.h"

namespace ingot::runtime {
namespace {

using Header = ingot_checkpoint_header;
using Record = ingot_checkpoint_tensor;

static_assert(sizeof(Header) == 64 && sizeof(Record) == 152);
static_assert(sizeof(Record::dims) / sizeof(std::int64_t) == INGOT_MAX_RANK);

/// Everything that comes before the elements.
class Description {
 public:
  static std::uint64_t size_for(const Header& header) {
    return sizeof(Header) + std::uint64_t{header.tensor_count} * sizeof(Record) +
           header.strings_size;
  }

  /// The rest is zeros. False when memory runs out.
  [[nodiscard]] bool reset(const Header& first) {
    const std::uint64_t size = size_for(first);
    if (size > PTRDIFF_MAX || !bytes_.reset(static_cast<std::size_t>(size))) return false;
    header() = first;
    return true;
  }

  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }
  [[nodiscard]] Header& header() const { return *reinterpret_cast<Header*>(bytes_.data()); }
  [[nodiscard]] std::span<Record> records() const {
    return {reinterpret_cast<Record*>(&header() + 1), header().tensor_count};
  }
  [[nodiscard]] std::span<char> strings() const {
    const std::size_t size = header().strings_size;
    return {reinterpret_cast<char*>(bytes_.end() - size), size};
  }

 private:
  Array<std::byte> bytes_;
};

Text type_text(std::int32_t dtype, std::int32_t rank, const std::int64_t* dims) {
  return Text().append("%s", ingot_dtype_name(dtype)).append_shape(rank, dims);
}

class Reader {
 public:
  Reader(const TrainingPlan& plan, int descriptor, const char* path)
      : plan_(plan), descriptor_(descriptor), path_(path) {}

  ingot_status load(TrainingState& state, int threads) {
    INGOT_TRY(read_description());
    Array<const StateTensor*> targets;
    INGOT_TRY(match_tensors(targets));
    for (std::size_t i = 0; i < targets.size(); ++i) {
      const std::span elements(state.spare(*targets[i]), targets[i]->bytes);
      INGOT_TRY(read_exactly(elements));
      if (checksum(elements, threads) != description_.records()[i].checksum) {
        return damaged(
            Text().append("the checksum of '%s' does not match", targets[i]->spec->name).c_str());
      }
    }
    if (remaining_ > 0) return damaged("it goes on after its last tensor");

    const Header& header = description_.header();
    state.swap();
    state.steps = header.steps;
    state.learning_rate = header.learning_rate;
    state.random = {header.seed, header.micro_batches};
    return INGOT_OK;
  }

 private:
  [[nodiscard]] ingot_status damaged(const char* how) const {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "'%s' is damaged: %s. Copy it again, or use an earlier checkpoint.", path_,
                      how);
  }

  [[nodiscard]] ingot_status truncated() const {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "'%s' is truncated or damaged. Copy it again, or use an earlier checkpoint.",
                      path_);
  }

  [[nodiscard]] ingot_status of_another_model(const Text& difference) const {
    return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                      "'%s' is a checkpoint of another model: %s. Resume with the model, the "
                      "trainable weights and the optimiser that saved it.",
                      path_, difference.c_str());
  }

  ingot_status read_exactly(std::span<std::byte> bytes) {
    if (bytes.size() > remaining_) return truncated();
    remaining_ -= bytes.size();
    while (!bytes.empty()) {
      const ssize_t count = read(descriptor_, bytes.data(), bytes.size());
      if (count == 0) return truncated();
      if (count < 0 && errno != EINTR) return fail_with_errno("read", path_);
      if (count > 0) bytes = bytes.subspan(static_cast<std::size_t>(count));
    }
    return INGOT_OK;
  }

  ingot_status read_header(Header& header) {
    struct stat status{};
    if (fstat(descriptor_, &status) != 0) return fail_with_errno("read", path_);
    if (!S_ISREG(status.st_mode)) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT, "'%s' is not a regular file", path_);
    }
    remaining_ = static_cast<std::uint64_t>(status.st_size);
    const auto size = static_cast<std::size_t>(std::min<std::uint64_t>(remaining_, sizeof header));
    INGOT_TRY(read_exactly({reinterpret_cast<std::byte*>(&header), size}));
    if (std::memcmp(header.magic, INGOT_CHECKPOINT_MAGIC, std::min(size, sizeof header.magic)) !=
        0) {
      return INGOT_FAIL(INGOT_INVALID_ARGUMENT,
                        "'%s' is not an Ingot checkpoint. Give a file that a training session or "
                        "a trainer has saved as one.",
                        path_);
    }
    if (header.format_version > INGOT_CHECKPOINT_VERSION) {
      return INGOT_FAIL(INGOT_UNSUPPORTED,
                        "'%s' has checkpoint format version %u, which is newer than this "
                        "runtime's %d. Upgrade Ingot.",
                        path_, header.format_version, INGOT_CHECKPOINT_VERSION);
    }
    const bool whole = size == sizeof header && Description::size_for(header) - size <= remaining_;
    return whole ? INGOT_OK : truncated();
  }

  ingot_status read_description() {
    Header header{};
    INGOT_TRY(read_header(header));
    const std::uint64_t expected = std::exchange(header.checksum, 0);
    if (!description_.reset(header)) return out_of_memory();
    INGOT_TRY(read_exactly(description_.bytes().subspan(sizeof header)));
    if (checksum(description_.bytes()) != expected) {
      return damaged("the checksum of its description does not match");
    }
    const std::span<const char> strings = description_.strings();
    const auto is_sound = [&](const Record& record) {
      return record.name < strings.size() && record.rank <= INGOT_MAX_RANK &&
             ingot_dtype_size(static_cast<std::int32_t>(record.dtype)) > 0;
    };
    if (header.format_version == 0 || header.identity >= strings.size() || strings.back() != '\0' ||
        header.steps < 0 || header.steps > INT64_MAX / 2 ||
        !is_learning_rate(header.learning_rate) ||
        !std::ranges::all_of(description_.records(), is_sound)) {
      return damaged("its description is malformed");
    }
    return INGOT_OK;
  }

  [[nodiscard]] const char* string_at(std::uint32_t offset) const {
    return &description_.strings()[offset];
  }

  /// Finds the state tensor of each record. The identity comes last, as it tells a user least.
  ingot_status match_tensors(Array<const StateTensor*>& targets) const {
    const std::span<const Record> records = description_.records();
    if (!targets.reset(records.size())) return out_of_memory();
    for (const StateTensor& tensor : plan_.state) {
      const ingot_tensor_spec& spec = *tensor.spec;
      std::size_t i = 0;
      while (i < records.size() && (targets[i] != nullptr || records[i].kind != tensor.kind ||
                                    std::strcmp(string_at(records[i].name), spec.name) != 0)) {
        ++i;
      }
      if (i == records.size()) return of_another_model(Text().append("it lacks '%s'", spec.name));
      const auto dtype = static_cast<std::int32_t>(records[i].dtype);
      const auto rank = static_cast<std::int32_t>(records[i].rank);
      const std::int64_t* dims = records[i].dims;
      if (dtype != spec.dtype || !std::equal(dims, dims + rank, spec.dims, spec.dims + spec.rank)) {
        return of_another_model(Text().append("its '%s' is %s, not %s", spec.name,
                                              type_text(dtype, rank, dims).c_str(),
                                              type_text(spec.dtype, spec.rank, spec.dims).c_str()));
      }
      targets[i] = &tensor;
    }
    for (std::size_t i = 0; i < records.size(); ++i) {
      if (targets[i] != nullptr) continue;
      return of_another_model(Text().append("it also has '%s'", string_at(records[i].name)));
    }
    if (std::strcmp(string_at(description_.header().identity), plan_.identity) != 0) {
      return of_another_model(Text().append("only the names and shapes of its tensors agree"));
    }
    return INGOT_OK;
  }

  const TrainingPlan& plan_;
  int descriptor_;
  const char* path_;
  std::uint64_t remaining_ = 0;
  Description description_;
};

}  // namespace

ingot_status save_checkpoint(const TrainingPlan& plan, const TrainingState& state, const char* path,
                             int threads) {
  std::uint64_t strings_size = std::strlen(plan.identity) + 1;
  for (const StateTensor& tensor : plan.state) strings_size += std::strlen(tensor.spec->name) + 1;
  const Header header = {.magic = INGOT_CHECKPOINT_MAGIC,
                         .format_version = INGOT_CHECKPOINT_VERSION,
                         .tensor_count = static_cast<std::uint32_t>(plan.state.size()),
                         .strings_size = static_cast<std::uint32_t>(strings_size),
                         .steps = state.steps,
                         .learning_rate = state.learning_rate,
                         .seed = state.random.seed,
                         .micro_batches = state.random.micro_batches};
  Description description;
  Array<std::span<const std::byte>> parts;
  if (strings_size > UINT32_MAX || !description.reset(header) ||
      !parts.reset(plan.state.size() + 1)) {
    return out_of_memory();
  }
  auto add_string = [strings = description.strings(), end = 0U](const char* text) mutable {
    const std::size_t size = std::strlen(text) + 1;
    std::copy_n(text, size, &strings[end]);
    return std::exchange(end, end + size);
  };

  description.header().identity = add_string(plan.identity);
  for (std::size_t i = 0; i < plan.state.size(); ++i) {
    const StateTensor& tensor = plan.state[i];
    parts[i + 1] = {state.live(tensor), tensor.bytes};
    Record& record = description.records()[i];
    record = {.name = add_string(tensor.spec->name),
              .kind = tensor.kind,
              .dtype = static_cast<std::uint32_t>(tensor.spec->dtype),
              .rank = static_cast<std::uint32_t>(tensor.spec->rank),
              .checksum = checksum(parts[i + 1], threads)};
    std::copy_n(tensor.spec->dims, tensor.spec->rank, record.dims);
  }
  parts[0] = description.bytes();
  description.header().checksum = checksum(parts[0]);
  return write_atomically(path, parts);
}

ingot_status load_checkpoint(const TrainingPlan& plan, TrainingState& state, const char* path,
                             int threads) {
  // Without O_NONBLOCK, a named pipe would block before it could be refused.
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return fail_with_errno("open", path);
  const ingot_status status = Reader(plan, descriptor, path).load(state, threads);
  close(descriptor);
  return status;
}

}  // namespace ingot::runtime
