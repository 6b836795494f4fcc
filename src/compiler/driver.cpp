#include "compiler/driver.h"

#include <algorithm>
#include <fstream>

#include "compiler/container.h"
#include "compiler/report.h"
#include "core/fail.h"
#include "core/switches.h"
#include "graph/print.h"
#include "onnx/import.h"
#include "passes/narrowed_sizes.h"
#include "passes/passes.h"
#include "passes/plan_memory.h"
#include "passes/row_independence.h"

namespace ingot::compiler {
namespace {

// One for each level, the best first. The runtime would never pick a second of the same level, so
// targets that share one share a variant, which is tuned only if they share their CPU too.
std::vector<Target> find_targets(const std::vector<std::string>& names) {
  if (names.empty()) fail(Code::kInvalidArgument, "no target was given");
  std::vector<Target> targets;
  for (const std::string& name : names) {
    const Target target = parse_target(name);
    const auto shared = std::ranges::find(targets, target.level, &Target::level);
    if (shared == targets.end()) {
      targets.push_back(target);
      continue;
    }
    shared->name += " + " + target.name;
    if (shared->cpu != target.cpu) shared->cpu = nullptr;
  }
  std::ranges::sort(targets, {}, &Target::level);
  return targets;
}

// Writes numbered files into the folder of --dump-ir.
class Dump {
 public:
  explicit Dump(std::filesystem::path folder) : folder_(std::move(folder)) {}

  explicit operator bool() const { return !folder_.empty(); }

  void write(std::string_view name, std::string_view extension, std::string_view text) {
    const std::filesystem::path path =
        folder_ / fmt::format("{:02}-{}.{}", count_++, name, extension);
    std::error_code ignored;  // Opening the file fails then.
    std::filesystem::create_directories(folder_, ignored);
    if (!(std::ofstream(path) << text << std::flush)) {
      fail(Code::kUnavailable, "cannot write {}: {}", path.string(),
           std::generic_category().message(errno));
    }
  }

 private:
  std::filesystem::path folder_;
  int count_ = 0;
};

}  // namespace

void compile(const CompileRequest& request, const std::function<void(CompileProgress)>& progress) {
  const Switches switches = parse_switches(request.options.options);
  const auto targets = find_targets(request.options.targets);
  Dump dump(request.dump_ir);
  std::string prefix;  // Tells apart the dumps of a training executable's programs.
  const passes::Observer observer = [&](std::string_view pass, const graph::Module& module) {
    if (dump) dump.write(prefix + std::string(pass), "ir", to_string(module));
  };

  progress({"reading the model", 0});
  Contents contents{.source_digest = request.source_digest,
                    .session_record = request.session_record};
  if (request.training) {
    contents.programs = training_programs(request, switches, observer, contents.training.emplace());
    contents.batching_obstacle = "the executable is for training";
  } else {
    contents.programs.push_back({"main", onnx::import_model(request.model, request.origin,
                                                            request.options, request.anchors)});
  }

  progress({"optimising", 0.1});
  contents.plans.reserve(contents.programs.size());
  std::vector<codegen::Source> sources;
  for (passes::Program& program : contents.programs) {
    graph::Module& module = program.module;
    if (request.training) prefix = program.name + "-";
    observer("import", module);
    const passes::NarrowedSizes narrowed = passes::find_narrowed_sizes(module);
    passes::simplify(module, switches, observer);
    if (!request.training) contents.batching_obstacle = passes::find_batching_obstacle(module);
    passes::require_no_wrapping(module, narrowed);
    passes::lower(module, switches, observer);
    const auto& plan = contents.plans.emplace_back(passes::plan_memory(module, switches));
    if (dump) dump.write(prefix + "plan-memory", "ir", to_string(module, &plan));
    sources.push_back({&module, &plan});
  }

  std::vector<codegen::Variant>& variants = contents.variants;
  for (const Target& target : targets) {
    const double done = static_cast<double>(variants.size()) / static_cast<double>(targets.size());
    progress({fmt::format("generating code for {}", target.name), 0.2 + 0.65 * done});
    const std::string_view stem =
        std::string_view(target.name).substr(0, target.name.find_first_of(" ,"));
    codegen::Listing listing;
    if (dump) listing = [&](auto extension, auto text) { dump.write(stem, extension, text); };
    variants.push_back(codegen::generate(sources, target, switches, listing));
  }

  progress({"packing the weights", 0.85});
  contents.report = make_report(contents, switches);
  write_container(request.output, contents);
}

}  // namespace ingot::compiler
