#include <gmock/gmock.h>

#include "fake_file.h"
#include "runtime/cpu.h"

namespace ingot::runtime {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

void never_runs(ingot_abi_call* /*call*/) { ADD_FAILURE() << "opening ran the file's code"; }

/// Every byte of the description and the first of each page-aligned section, and a sample between.
std::vector<std::size_t> positions_in(const std::string& bytes) {
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    if (i % INGOT_PAGE_SIZE < 1024 || (i + 1) % 1024 == 0) positions.push_back(i);
  }
  return positions;
}

TEST(Open, DescribesTheProgram) {
  const Opened opened(FakeFile(never_runs).bytes());
  ASSERT_EQ(opened.message, "");
  const ingot_executable* executable = opened.executable.get();
  EXPECT_EQ(ingot_input_count(executable), 1);
  EXPECT_EQ(ingot_output_count(executable), 2);
  EXPECT_EQ(ingot_input_spec(executable, 1), nullptr);
  const ingot_tensor_spec& spec = *ingot_output_spec(executable, 1);
  EXPECT_STREQ(spec.name, "z");
  EXPECT_THAT(std::vector(spec.dims, spec.dims + spec.rank), testing::ElementsAre(-1, 2));
  EXPECT_STREQ(spec.dim_names[0], "batch");
  EXPECT_EQ(ingot_batching_obstacle(executable), nullptr);
  EXPECT_EQ(ingot_output_labels(executable, 0), nullptr);
  EXPECT_NE(ingot_is_deterministic(executable), 0);
}

/// "y" has the classes -5 and 7, and "z" stands for "no" and "yes".
FakeFile labelled_file() {
  FakeFile file(never_runs);
  file.tensors[2].dtype = INGOT_INT64;
  file.labels = {-5, 7, file.add_string("no"), file.add_string("yes")};
  file.label_lists = {{1, INGOT_LABELS_AXIS_INTEGERS, 0, 2},
                      {2, INGOT_LABELS_ELEMENT_STRINGS, 2, 2}};
  return file;
}

TEST(Open, DescribesLabelsAndRandomness) {
  FakeFile file = labelled_file();
  file.programs[0].flags = INGOT_PROGRAM_NOT_DETERMINISTIC;
  const Opened opened(file.bytes());
  ASSERT_EQ(opened.message, "");
  const ingot_executable* executable = opened.executable.get();
  const ingot_labels& y = *ingot_output_labels(executable, 0);
  EXPECT_THAT(std::vector(y.integers, y.integers + y.count), testing::ElementsAre(-5, 7));
  EXPECT_EQ(y.texts, nullptr);
  EXPECT_EQ(y.name_elements, 0);
  const ingot_labels& z = *ingot_output_labels(executable, 1);
  EXPECT_THAT(std::vector<std::string>(z.texts, z.texts + z.count),
              testing::ElementsAre("no", "yes"));
  EXPECT_EQ(z.integers, nullptr);
  EXPECT_NE(z.name_elements, 0);
  EXPECT_EQ(ingot_output_labels(executable, 2), nullptr);
  EXPECT_EQ(ingot_is_deterministic(executable), 0);
}

TEST(Open, RefusesMalformedLabels) {
  void (*const faults[])(FakeFile&) = {
      [](FakeFile& file) { file.labels.clear(); },
      [](FakeFile& file) { file.label_lists.clear(); },
      [](FakeFile& file) { file.labels[3] = -1; },
      [](FakeFile& file) { file.labels[3] += std::int64_t{1} << 32; },
      [](FakeFile& file) { file.label_lists[1].label_count = 3; },
      [](FakeFile& file) { file.label_lists[1].first_label = UINT32_MAX; },
      [](FakeFile& file) { file.label_lists[1].kind = 0; },
      [](FakeFile& file) { file.label_lists[0].tensor = 2; },
      [](FakeFile& file) { file.tensors[2].dtype = INGOT_INT8; }};
  for (const auto fault : faults) {
    FakeFile file = labelled_file();
    fault(file);
    EXPECT_THAT(Opened(file.bytes()).message, HasSubstr("its description is malformed"));
  }
}

TEST(Open, NamesAFileCutAnywhereAsTruncated) {
  const std::string bytes = FakeFile(never_runs).bytes();
  for (const std::size_t length : positions_in(bytes)) {
    ASSERT_THAT(Opened(bytes.substr(0, length)).message, HasSubstr("truncated")) << length;
  }
}

TEST(Open, NamesABitFlippedAnywhereAsDamage) {
  const std::string bytes = FakeFile(never_runs).bytes();
  for (const std::size_t position : positions_in(bytes)) {
    std::string flipped = bytes;
    flipped[position] ^= 1 << position % 8;
    ASSERT_THAT(Opened(flipped).message, HasSubstr("damaged")) << position;
  }
}

TEST(Open, ChecksEveryChunkOfLargeWeightsUnlessToldNotTo) {
  FakeFile file(never_runs);
  file.weights[0].append(6 * INGOT_CHECKSUM_CHUNK + 5, 'w');
  const std::string bytes = file.bytes();
  EXPECT_EQ(Opened(bytes).message, "");
  const ingot_open_options unverified = {.size = sizeof unverified, .skip_verify = 1};
  for (std::size_t chunk = 0; chunk <= 6; ++chunk) {
    std::string flipped = bytes;
    flipped[INGOT_PAGE_SIZE + chunk * INGOT_CHECKSUM_CHUNK + 9] ^= 1;
    EXPECT_THAT(Opened(flipped).message, HasSubstr("checksum of its weights"));
    EXPECT_EQ(Opened(flipped, &unverified).message, "");
    flipped[17] ^= 1;
    EXPECT_THAT(Opened(flipped, &unverified).message, HasSubstr("checksum of its code"));
  }
}

TEST(Open, RefusesADescriptionThatPointsOutsideItself) {
  const std::vector<void (*)(FakeFile&)> mistakes = {
      [](FakeFile& file) { file.strings.back() = 'x'; },
      [](FakeFile& file) { file.variants.clear(); },
      [](FakeFile& file) { file.variants[0].features = 1 << 30; },
      [](FakeFile& file) { file.programs[0].entry = 4096; },
      [](FakeFile& file) { file.programs[0].variant = 1; },
      [](FakeFile& file) { file.programs[0].first_tensor = UINT32_MAX; },
      [](FakeFile& file) { file.programs[0].output_count = UINT32_MAX; },
      [](FakeFile& file) { file.tensors[1].name = UINT32_MAX; },
      [](FakeFile& file) { file.tensors[1].first_dim = UINT32_MAX; },
      [](FakeFile& file) { file.tensors[1].rank = 3; },
      [](FakeFile& file) { file.dims[1].size = -2; },
  };
  for (std::size_t i = 0; i < mistakes.size(); ++i) {
    FakeFile file(never_runs);
    mistakes[i](file);
    EXPECT_THAT(Opened(file.bytes()).message, HasSubstr("malformed")) << i;
  }
}

TEST(Open, NamesOtherFiles) {
  for (const std::string& bytes : {std::string("hello"), "\177ELF" + std::string(100, '\0')}) {
    EXPECT_THAT(Opened(bytes).message, HasSubstr("not an Ingot executable"));
  }
  ingot_executable* executable = nullptr;
  EXPECT_EQ(ingot_open("/no/such/file", nullptr, &executable), INGOT_NOT_FOUND);
  EXPECT_EQ(ingot_open("/", nullptr, &executable), INGOT_INVALID_ARGUMENT);
}

TEST(Open, RefusesANewerFormat) {
  FakeFile file(never_runs);
  file.format_version = INGOT_FORMAT_VERSION + 1;
  const Opened opened(file.bytes());
  EXPECT_EQ(opened.status, INGOT_UNSUPPORTED);
  EXPECT_THAT(opened.message, AllOf(HasSubstr("newer"), Not(HasSubstr("damaged"))));
}

TEST(Open, PicksTheFirstVariantThatRunsOrSaysWhatIsMissing) {
  FakeFile file(never_runs);
  file.variants[0].features = file.add_string("warp,hyperdrive");
  file.add_variant("second", "vax", "", never_runs);
  const Opened refused(file.bytes());
  EXPECT_EQ(refused.status, INGOT_UNSUPPORTED);
  EXPECT_THAT(refused.message, AllOf(HasSubstr("first needs warp, hyperdrive"),
                                     HasSubstr("second needs the vax architecture")));
  file.add_variant("third", host_architecture(), "", never_runs);
  file.add_variant("fourth", host_architecture(), "", never_runs);
  EXPECT_STREQ(ingot_target(Opened(file.bytes()).executable.get()), "third");
}

TEST(Open, TakesOptionsFromOlderAndNewerHeaders) {
  const std::string bytes = FakeFile(never_runs).bytes();
  struct {
    ingot_open_options known;
    std::int64_t added;
  } newer = {{.size = sizeof newer}, 0};
  EXPECT_EQ(Opened(bytes, &newer.known).status, INGOT_OK);
  newer.added = 1;
  EXPECT_EQ(Opened(bytes, &newer.known).status, INGOT_UNSUPPORTED);
  const ingot_open_options older = {.size = sizeof(std::size_t), .threads = -1};
  EXPECT_EQ(Opened(bytes, &older).status, INGOT_OK);
  const ingot_open_options unsized = {};
  EXPECT_EQ(Opened(bytes, &unsized).status, INGOT_INVALID_ARGUMENT);
}

}  // namespace
}  // namespace ingot::runtime
