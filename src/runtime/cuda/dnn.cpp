#include "runtime/cuda/dnn.h"

#include <algorithm>

#include "runtime/array.h"

namespace ingot::runtime::cuda {
namespace {

constexpr std::int64_t kMostWorkspaceBytes = std::int64_t{1} << 30;

ingot_status has_note(const Descriptor& engine, int name, int type,
                      std::initializer_list<int> notes, bool& has) {
  int all[32];
  std::int64_t count = 0;
  INGOT_TRY(engine.get(name, type, std::ssize(all), all, count));
  has |= std::any_of(all, all + count, [&](int note) { return std::ranges::count(notes, note); });
  return INGOT_OK;
}

// FFT and Winograd would spread a NaN over its neighbours, and compiling takes seconds.
ingot_status is_unsuitable(const Descriptor& config, const ProductKind& kind, bool& unsuitable) {
  Descriptor engine;
  std::int64_t count = 0;
  INGOT_TRY(engine.create(dnn::kEngine));
  INGOT_TRY(config.get(dnn::kConfigEngine, dnn::kOfDescriptor, 1, &engine, count));
  INGOT_TRY(has_note(
      engine, dnn::kEngineNumerics, dnn::kOfNumericalNote,
      {dnn::kNarrowsInputs, dnn::kNarrowsSums, dnn::kFft, dnn::kWinograd, dnn::kNotDeterministic},
      unsuitable));
  if (kind.dtype == INGOT_FLOAT32 && !kind.tf32) {
    INGOT_TRY(has_note(engine, dnn::kEngineNumerics, dnn::kOfNumericalNote, {dnn::kTensorCores},
                       unsuitable));
  }
  return has_note(engine, dnn::kEngineBehavior, dnn::kOfBehaviorNote, {dnn::kCompilesAtRunTime},
                  unsuitable);
}

/// The best first.
ingot_status suggest(const Descriptor& graph, int mode, Array<Descriptor>& configs,
                     std::int64_t& count) {
  Descriptor heuristic;
  INGOT_TRY(heuristic.make(dnn::kHeuristic, {{dnn::kHeuristicGraph, dnn::kOfDescriptor, graph},
                                             {dnn::kHeuristicMode, dnn::kOfHeuristicMode, mode}}));
  INGOT_TRY(heuristic.get(dnn::kHeuristicResults, dnn::kOfDescriptor, 0, nullptr, count));
  if (count == 0) return INGOT_OK;
  if (!configs.reset(static_cast<std::size_t>(count))) return out_of_memory();
  for (Descriptor& config : configs) INGOT_TRY(config.create(dnn::kConfig));
  return heuristic.get(dnn::kHeuristicResults, dnn::kOfDescriptor, count, configs.data(), count);
}

}  // namespace

Dnn::~Dnn() {
  plans_.clear();
  if (handle_ != nullptr) dnn_functions().destroy(handle_);
}

ingot_status Dnn::convolve(const ingot_abi_product& product, const ingot_abi_convolution& shape,
                           bool& fused) {
  fused = false;
  std::int64_t outputs = shape.images * shape.filters;
  std::int64_t inputs = shape.channels;
  for (std::int64_t axis = 0; axis < shape.rank; ++axis) {
    outputs *= shape.axes[axis].output;
    inputs *= shape.axes[axis].input;
  }
  if (outputs == 0 || inputs == 0) return clear_result(stream_, product, outputs);
  const Plan* plan = nullptr;
  const auto make = [&](Plan& fresh) { return make_plan(product, shape, fresh); };
  INGOT_TRY(plans_.find(stream_, shape, ProductKind::of(product), make, plan));
  fused = plan->fused;
  return run(*plan, product);
}

ingot_status Dnn::make_plan(const ingot_abi_product& product, const ingot_abi_convolution& shape,
                            Plan& plan) {
  if (handle_ == nullptr) {
    INGOT_TRY(checked_dnn("start", dnn_functions().create(&handle_)));
    INGOT_TRY(checked_dnn("use a stream", dnn_functions().set_stream(handle_, stream_.handle())));
  }
  bool found = false;
  Text refusal;
  ProductKind kind = ProductKind::of(product);
  // The library refuses some epilogues as early as their graph.
  if (kind.bias != 0 && plan.graph.make(handle_, shape, kind) == INGOT_OK) {
    INGOT_TRY(choose(product, kind, shape.filters, dnn::kInstant, plan, found, refusal));
    if (found) return INGOT_OK;
  }
  plan = {};
  kind = kind.without_epilogue();
  INGOT_TRY(plan.graph.make(handle_, shape, kind));
  for (const int heuristic : {dnn::kInstant, dnn::kFallback}) {
    INGOT_TRY(choose(product, kind, shape.filters, heuristic, plan, found, refusal));
    if (found) return INGOT_OK;
  }
  return INGOT_FAIL(INGOT_UNSUPPORTED,
                    "cuDNN has no exact engine for a convolution of %ld images from %ld to %ld "
                    "channels. Use smaller inputs%s",
                    static_cast<long>(shape.images), static_cast<long>(shape.channels),
                    static_cast<long>(shape.filters), refusal.c_str());
}

ingot_status Dnn::choose(const ingot_abi_product& product, const ProductKind& kind,
                         std::int64_t filters, int heuristic, Plan& plan, bool& found,
                         Text& refusal) {
  const auto refused = [&](ingot_status status) {
    if (status != INGOT_OK) refusal = Text().append(". The last error: %s", ingot_error_message());
    return status != INGOT_OK;
  };
  Array<Descriptor> configs;
  std::int64_t count = 0;
  // It fails for a graph that it has no rule for.
  if (refused(suggest(plan.graph.descriptor(), heuristic, configs, count))) return INGOT_OK;
  plan.fused = kind.bias != 0;
  for (Descriptor& config : std::span(configs.data(), static_cast<std::size_t>(count))) {
    bool unsuitable = false;
    INGOT_TRY(is_unsuitable(config, kind, unsuitable));
    // Only making the plan tells whether an engine takes this shape.
    if (unsuitable ||
        refused(plan.execution.make(dnn::kPlan, {{dnn::kPlanConfig, dnn::kOfDescriptor, config},
                                                 {dnn::kPlanHandle, dnn::kOfHandle, handle_}}))) {
      continue;
    }
    plan.config = std::move(config);
    std::int64_t one = 0;
    INGOT_TRY(
        plan.execution.get(dnn::kPlanWorkspace, dnn::kOfInt64, 1, &plan.workspace_bytes, one));
    if (plan.workspace_bytes > kMostWorkspaceBytes) continue;
    found = true;
    if (!kind.relu) return INGOT_OK;
    // If the best loses NaN, it is better to do without the fusion than to go down the list.
    const auto attempt = [&](const ingot_abi_product& changed) { return run(plan, changed); };
    return keeps_nan(stream_, product, filters, attempt, found);
  }
  plan.execution = {};
  return INGOT_OK;
}

ingot_status Dnn::run(const Plan& plan, const ingot_abi_product& product) {
  using enum ConvolutionGraph::Id;
  const std::int64_t ids[] = {kX, kW, kY, kBias, kResidual};
  const void* addresses[] = {product.left, product.right, product.result, product.epilogue.bias,
                             product.epilogue.residual};
  const std::size_t epilogue = product.epilogue.residual == nullptr ? 1 : 2;
  const std::size_t count = 3 + (plan.fused ? epilogue : 0);
  INGOT_TRY(workspace_.reserve(stream_, static_cast<std::size_t>(plan.workspace_bytes)));
  Descriptor pack;
  INGOT_TRY(
      pack.make(dnn::kPack, {{dnn::kPackPointers, dnn::kOfPointer, std::span(addresses, count)},
                             {dnn::kPackIds, dnn::kOfInt64, std::span(ids, count)},
                             {dnn::kPackWorkspace, dnn::kOfPointer, workspace_.data()}}));
  return checked_dnn("convolve",
                     dnn_functions().execute(handle_, plan.execution.handle(), pack.handle()));
}

}  // namespace ingot::runtime::cuda
