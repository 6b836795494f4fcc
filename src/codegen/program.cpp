#include "codegen/program.h"

#include <fmt/format.h>

#include <algorithm>

#include "codegen/control_flow.h"
#include "codegen/kernels/kernels.h"
#include "graph/fold.h"
#include "graph/print.h"

namespace ingot::codegen {
namespace {

using namespace graph;
using Place = MemoryPlan::Place;

CompiledKernel emit_kernel(const Unit& unit, const Node& node, std::size_t number) {
  const std::vector<Stage>& stages = node.as<Fused>()->kernel->stages;
  CompiledKernel kernel{.name = fmt::format("{}{}", kind_of(stages.back()), number)};
  kernel.function = define(unit.module, kernel.name, {CType::kPointer}, [&](const auto& arguments) {
    for (const Stage& stage : stages) {
      StageContext context(unit, node, kernel, stage, arguments[0].pointer());
      std::visit([&](const auto& anchor) { emit_stage(context, anchor); }, stage.anchor);
    }
  });
  return kernel;
}

// The kernel of each Fused node. Nodes that compute the same thing share one.
class KernelSet {
 public:
  struct Entry {
    const CompiledKernel* kernel;
    std::size_t number;
  };

  KernelSet(const Unit& unit, const Graph& main) {
    for_each_node(main, [&](const Node& node) {
      if (node.as<Fused>() == nullptr) return;
      std::string key = kernel_to_string(node);
      for (const Value* input : node.inputs) key += known_tensor(input) != nullptr ? 'c' : 'v';
      auto found = distinct_.find(key);
      if (found == distinct_.end()) {
        found = distinct_.emplace(key, emit_kernel(unit, node, entries_.size())).first;
      }
      entries_.emplace(&node, Entry{&found->second, entries_.size()});
    });
  }

  [[nodiscard]] const Entry& at(const Node& node) const { return entries_.at(&node); }
  [[nodiscard]] const std::map<std::string, CompiledKernel>& distinct() const { return distinct_; }

 private:
  std::map<std::string, CompiledKernel> distinct_;
  std::unordered_map<const Node*, Entry> entries_;
};

class ProgramEmitter {
 public:
  ProgramEmitter(Frame& frame, const Module& module, const MemoryPlan& plan,
                 const KernelSet& kernels, Weights& weights)
      : frame_(frame),
        host_(frame.host()),
        module_(module),
        plan_(plan),
        kernels_(kernels),
        weights_(weights),
        known_early_(input_symbols(module)) {}

  void emit() {
    bind_inputs();
    // First, so that a wrong size is reported as that and not as a lack of memory.
    for (const auto& node : module_.main.nodes) {
      if (is_early_check(*node)) check(*node);
    }
    lay_out_arena();
    for (const auto& node : module_.main.nodes) {
      if (!is_early_check(*node)) emit(*node);
    }
  }

 private:
  void bind_inputs() {
    std::map<Dim, std::string, Dim::Less> first_seen;
    for (std::size_t index = 0; index < module_.input_names.size(); ++index) {
      const Value* input = module_.main.parameters[index].get();
      frame_.place(input, host_.input_data(index, input->dtype));
      for (int axis = 0; axis < input->rank(); ++axis) {
        const Dim& symbol = input->shape[axis];
        if (symbol.constant()) continue;
        const Expr extent = (host_.input_dims(index) + axis).load();
        const std::string where = fmt::format("%d on axis {} of input '{}'", axis,
                                              escape_message(module_.input_names[index]));
        const auto [first, is_new] = first_seen.emplace(symbol, where);
        if (is_new) {
          frame_.assign(symbol, extent);
          continue;
        }
        const Expr expected = frame_.evaluate(symbol);
        host_.fail_if(
            extent != expected,
            fmt::format("the dimension '{}' must have one size, but is {} and {}",
                        escape_message(symbol.symbol_name().value()), first->second, where),
            [&] { return Exprs{expected, extent}; });
      }
    }
  }

  [[nodiscard]] bool is_early(const Dim& dim) const { return only_mentions(dim, known_early_); }

  [[nodiscard]] bool is_early_check(const Node& node) const {
    const auto* require = node.as<Require>();
    const auto early = [&](const Dim& dim) { return is_early(dim); };
    return require != nullptr && std::ranges::all_of(require->any_of, early, &Condition::value) &&
           std::ranges::all_of(require->arguments, early);
  }

  void check(const Node& node) {
    const Require& require = *node.as<Require>();
    Expr holds = convert(0, DType::kBool);
    for (const Condition& condition : require.any_of) {
      const Expr value = frame_.evaluate(condition.value);
      holds = holds | (condition.exactly_zero ? value == 0 : value >= 0);
    }
    host_.fail_if(~holds, fmt::format("{}: {}", escape_message(node.source()), require.message),
                  [&] { return frame_.evaluate_unchecked(require.arguments); });
  }

  Expr scratch_size(Expr for_each_worker) {
    return frame_.unless_overflowed(checked_multiply(for_each_worker, host_.workers()));
  }

  void lay_out_arena() {
    const auto largest = [&](const Dims& sizes) {
      Expr bytes = convert(0, DType::kInt64);
      for (const Dim& size : sizes) bytes = max(bytes, frame_.evaluate(size));
      return bytes;
    };
    std::set<Dim, Dim::Less> scratch;
    std::size_t most_parameters = 0;
    for (const auto& [key, kernel] : kernels_.distinct()) {
      if (is_early(kernel.scratch_bytes)) scratch.insert(kernel.scratch_bytes);
      most_parameters = std::max(most_parameters, kernel.parameters.size());
    }

    Exprs offsets;
    Expr total = scratch_size(largest({scratch.begin(), scratch.end()}));
    for (const Dims& sizes : plan_.slots) {
      offsets.push_back(total);
      total = frame_.unless_overflowed(checked_add(total, largest(sizes)));
      total = frame_.unless_overflowed(checked_add(total, INGOT_ALIGNMENT - 1)) & -INGOT_ALIGNMENT;
    }
    scratch_ = host_.arena(total);
    for (const Expr& offset : offsets) slots_.push_back(*scratch_ + offset);

    closure_ = stack_array(
        DType::kInt64, static_cast<std::int64_t>(CompiledKernel::kFirstArgument + most_parameters));
    Words(*closure_).set(int{CompiledKernel::kCall}, host_.record());
    Words(*closure_).set(int{CompiledKernel::kSymbols}, frame_.symbols());
  }

  void emit(const Node& node) {
    const EmitRegion emit_region = [this](const Graph& region) {
      for (const auto& inner : region.nodes) emit(*inner);
    };
    if (node.as<Fused>() != nullptr) run_kernel(node);
    if (node.as<Require>() != nullptr) check(node);
    if (node.as<ReadDims>() != nullptr) read_dims(node);
    if (node.as<If>() != nullptr) emit_if(frame_, node, emit_region);
    if (node.as<Loop>() != nullptr) emit_loop(frame_, node, emit_region);
    if (const auto dead = plan_.releases.find(&node); dead != plan_.releases.end()) {
      for (const Value* value : dead->second) host_.release(frame_.address(value));
    }
  }

  void read_dims(const Node& node) {
    for (std::size_t i = 0; i < node.symbols.size(); ++i) {
      const Bounds bounds = node.symbols[i].bounds();
      const Expr value = (frame_.address(node.inputs[0]) + i).load();
      frame_.assign(node.symbols[i], min(max(value, bounds.min), bounds.max));
    }
  }

  Ptr memory_for(const Value* value) {
    const Place& place = plan_.places.at(value);
    if (place.kind == Place::Kind::kSlot) return slots_[place.index];
    if (place.kind == Place::Kind::kOutput)
      return host_.allocate_output(place.index, frame_.evaluate(value->shape));
    return host_.allocate(frame_.evaluate(byte_size(*value)));
  }

  void run_kernel(const Node& node) {
    const auto [kernel, number] = kernels_.at(node);
    const Words closure(*closure_);
    host_.stop_if_cancelled();
    frame_.place(node.output(), memory_for(node.output()));
    closure.set(int{CompiledKernel::kOutput}, frame_.address(node.output()));
    const bool planned = is_early(kernel->scratch_bytes);
    const Ptr scratch =
        planned ? *scratch_ : host_.allocate(scratch_size(frame_.evaluate(kernel->scratch_bytes)));
    closure.set(int{CompiledKernel::kScratch}, scratch);
    std::size_t word = CompiledKernel::kFirstArgument;
    for (const auto& [index, packing] : kernel->parameters) {
      const Tensor* constant = known_tensor(node.inputs[index]);
      closure.set(word++, constant != nullptr ? host_.weights() + weights_.add(*constant, packing)
                                              : frame_.address(node.inputs[index]));
    }

    host_.profile(number, /*finished=*/false);
    call(kernel->function.value(), {CType::kVoid, {CType::kPointer}}, {*closure_});
    host_.profile(number, /*finished=*/true);
    return_if(host_.failed());
    if (!planned) host_.release(scratch);
  }

  Frame& frame_;
  const Host& host_;
  const Module& module_;
  const MemoryPlan& plan_;
  const KernelSet& kernels_;
  Weights& weights_;
  std::set<std::string> known_early_;
  std::vector<Ptr> slots_;
  std::optional<Ptr> scratch_;
  std::optional<Ptr> closure_;
};

}  // namespace

void emit_program(const Unit& unit, std::string_view name, const Module& module,
                  const MemoryPlan& plan, Weights& weights) {
  const KernelSet kernels(unit, module.main);
  const auto body = [&](const std::vector<Argument>& arguments) {
    Frame frame(Host(arguments[0].pointer()), unit.symbols);
    ProgramEmitter(frame, module, plan, kernels, weights).emit();
  };
  define(unit.module, name, {CType::kPointer}, body, /*exported=*/true);
}

}  // namespace ingot::codegen
