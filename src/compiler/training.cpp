#include "compiler/training.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "core/fail.h"
#include "graph/fold.h"
#include "graph/verify.h"
#include "onnx/trainable_model.h"
#include "passes/gradients/differentiate.h"
#include "passes/narrowed_sizes.h"
#include "passes/training/random_numbers.h"
#include "passes/training/step.h"

namespace ingot::compiler {
namespace {

using graph::Value;
using passes::bind;
using passes::Program;
using passes::Step;
using Names = onnx::TrainableModel::Names;

constexpr std::int64_t kUsualStages = 2;

/// The first parameters of `module` are the model's inputs, and the rest is state.
Program program_of(std::string name, graph::Module module, std::size_t state_count,
                   std::size_t anchor_count) {
  Program program{std::move(name), std::move(module)};
  const std::size_t inputs = program.module.input_names.size() - state_count;
  for (std::size_t i = 0; i < inputs; ++i) program.inputs.push_back(bind(INGOT_ROLE_INPUT, i));
  for (std::size_t i = 0; i < state_count; ++i) program.inputs.push_back(bind(INGOT_ROLE_STATE, i));
  for (std::size_t i = 0; i < anchor_count; ++i) {
    program.outputs.push_back(bind(INGOT_ROLE_ANCHOR, i));
  }
  return program;
}

void check_loss(const Value& loss, const std::string& name) {
  if (is_float(loss.dtype) && graph::known_count(loss) == 1) return;
  fail(Code::kInvalidArgument,
       "loss: expected one float, but '{}' is {}{}. Reduce it, as by its mean", name,
       name_of(loss.dtype), graph::to_string(loss.shape));
}

class TrainingCompiler {
 public:
  TrainingCompiler(const CompileRequest& request, const Switches& switches,
                   const passes::Observer& observer)
      : request_(request),
        options_(request.training.value().options),
        switches_(switches),
        observer_(observer),
        model_(request.model, request.origin, request.options, request.anchors, options_.loss),
        weights_(model_.checked_weights(options_.trainable ? *options_.trainable
                                                           : model_.usual_weights())) {}

  std::vector<Program> run(Training& training) {
    std::optional<Step> step;
    while (!step) step = differentiated();
    describe_state(training);

    std::vector<Program> programs;
    programs.push_back(program_of("main", model_.import_evaluation(weights_), training.state.size(),
                                  request_.anchors.size()));
    for (Program& program : scheduled(*step, training)) programs.push_back(std::move(program));
    programs.push_back(passes::make_update(training.state, options_));
    training.identity = identity_of(training);
    training.accumulation_factor = options_.accumulation_factor;
    return programs;
  }

 private:
  /// Nothing if some of the usual weights turn out to play no part, and have been dropped.
  std::optional<Step> differentiated() {
    if (weights_.empty()) {
      fail(Code::kInvalidArgument,
           "there is no weight to train for the loss '{}'. Name initializers in `trainable`",
           options_.loss);
    }
    const std::size_t state_count = weights_.size() + model_.statistics(weights_).size();
    Step step{
        program_of("step", model_.import_training(weights_), state_count, request_.anchors.size())};
    Program& program = step.program;
    graph::Module& module = program.module;
    observer_("import", module);
    const std::size_t first_weight = module.main.parameters.size() - state_count;
    for (std::size_t i = weights_.size(); i < state_count; ++i) {
      program.outputs.push_back(bind(INGOT_ROLE_STATE, i));
    }
    const passes::NarrowedSizes narrowed = passes::find_narrowed_sizes(module);
    passes::hash_random_numbers(
        module, program.add_input("random", {DType::kUInt64, {2}}, bind(INGOT_ROLE_RANDOM)));
    passes::simplify(module, switches_, observer_);
    passes::require_no_wrapping(module, narrowed);

    Value* loss = module.main.results.back();
    check_loss(*loss, options_.loss);
    std::vector<Value*> weights;
    weights.reserve(weights_.size());
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      weights.push_back(module.main.parameters[first_weight + i].get());
    }
    const std::vector<Value*> gradients = differentiate(step, loss, weights);
    if (drop_unused_weights(module, loss, weights, gradients)) return {};

    module.main.results.pop_back();
    module.output_names.pop_back();
    for (std::size_t i = 0; i < gradients.size(); ++i) {
      program.add_output(weights_[i] + ":gradient", gradients[i], bind(INGOT_ROLE_GRADIENT, i));
    }
    graph::verify(module);
    observer_("differentiate", module);
    return step;
  }

  static std::vector<Value*> differentiate(Step& step, Value* loss, std::span<Value*> weights) {
    const auto& nodes = step.program.module.main.nodes;
    std::size_t noted = nodes.size();
    const graph::Node* origin = nullptr;
    const auto note_origins = [&] {
      for (; noted < nodes.size(); ++noted) step.origins[nodes[noted].get()] = origin;
    };
    auto gradients =
        passes::differentiate(step.program.module, loss, weights, [&](const graph::Node& node) {
          note_origins();
          origin = &node;
        });
    note_origins();
    return gradients;
  }

  bool drop_unused_weights(const graph::Module& module, Value* loss,
                           const std::vector<Value*>& weights,
                           const std::vector<Value*>& gradients) {
    Names used;
    for (std::size_t i = 0; i < weights.size(); ++i) {
      if (gradients[i] != nullptr) {
        used.push_back(weights_[i]);
      } else if (const auto obstacle = passes::gradient_obstacle(module, loss, weights[i]);
                 !obstacle.empty()) {
        fail(Code::kUnsupported,
             "{}: no gradient passes through it, and so none reaches the weight '{}'. Name the "
             "other weights in `trainable`",
             obstacle, weights_[i]);
      } else if (options_.trainable) {
        fail(Code::kInvalidArgument, "trainable: the loss '{}' does not depend on '{}'",
             options_.loss, weights_[i]);
      }
    }
    return std::exchange(weights_, used).size() != used.size();
  }

  void describe_state(Training& training) const {
    const auto add = [&](const Names& names, ingot_state_kind kind) {
      for (const std::string& name : names) {
        const Tensor& value = training.values.emplace_back(model_.value_of(name));
        training.state.push_back(
            {name, {value.dtype(), {value.shape().begin(), value.shape().end()}}, kind});
      }
    };
    add(weights_, INGOT_STATE_WEIGHT);
    add(model_.statistics(weights_), INGOT_STATE_STATISTIC);
  }

  std::vector<Program> scheduled(Step& step, Training& training) const {
    const auto marks = model_.stages();
    if (options_.stages && !marks.empty()) {
      fail(Code::kInvalidArgument, "stages: the model marks its own, so leave this out");
    }
    const passes::Parts whole = passes::find_stages(step, {}, 1);
    const passes::Parts stages =
        passes::find_stages(step, marks,
                            static_cast<int>(std::min<std::int64_t>(
                                options_.stages.value_or(kUsualStages), INT32_MAX)));
    const passes::Parts& pipeline = options_.pipelining ? stages : whole;
    if (options_.recompute != Recompute::kNone) {
      passes::recompute(step, options_.recompute == Recompute::kPipeline
                                  ? stages
                                  : passes::find_segments(step, pipeline));
      graph::verify(step.program.module);
      observer_("recompute", step.program.module);
    }
    training.stage_count = pipeline.count;
    return passes::split(step, pipeline, training.stash_count);
  }

  /// Of the graph, the frozen weights and the names of the state. Checkpoints record it, so how it
  /// is computed must not change.
  [[nodiscard]] std::string identity_of(const Training& training) const {
    std::map<std::string, std::string> digests = request_.training.value().weight_digests;
    for (const passes::StateTensor& tensor : training.state) digests[tensor.name] = "state";
    std::string text = request_.training.value().graph_digest;
    for (const auto& [name, digest] : digests)
      text += fmt::format("{0}{1}{0}{2}", '\0', name, digest);
    const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
    return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
  }

  const CompileRequest& request_;
  const TrainingOptions& options_;
  const Switches& switches_;
  const passes::Observer& observer_;
  onnx::TrainableModel model_;
  Names weights_;
};

}  // namespace

std::vector<Program> training_programs(const CompileRequest& request, const Switches& switches,
                                       const passes::Observer& observer, Training& training) {
  return TrainingCompiler(request, switches, observer).run(training);
}

}  // namespace ingot::compiler
