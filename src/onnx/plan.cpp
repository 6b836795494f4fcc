#include "onnx/plan.h"

#include <algorithm>
#include <array>
#include <tuple>

#include "core/fail.h"

namespace ingot::onnx {
namespace {

// Functions are expanded in line, so a small file could otherwise exhaust the stack or the memory.
constexpr int kMaxDepth = 64;
constexpr std::int64_t kMaxNodes = 2'000'000;

struct Unchanged {
  std::int64_t since;
  std::string_view operators;  ///< Each between two spaces.
};

/// The standard operators that opset 7 took over as they were, by the opset that last changed them.
constexpr auto kOlderThanSeven = std::to_array<Unchanged>({
    {1,
     " ArgMax ArgMin Constant Conv ConvTranspose DepthToSpace Flatten Gather GlobalAveragePool "
     "GlobalMaxPool Hardmax Identity If LRN LogSoftmax Loop LpNormalization MatMul MaxPool "
     "MaxRoiPool Not RandomNormal RandomNormalLike RandomUniform RandomUniformLike ReduceL1 "
     "ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum "
     "ReduceSumSquare Shape Size Slice Softmax Softplus Softsign SpaceToDepth Squeeze TopK "
     "Transpose Unsqueeze "},
    {2, " GlobalLpPool LpPool Pad Split "},
    {4, " Concat "},
    {5, " Reshape "},
    {6,
     " Abs Cast Ceil Clip Elu Exp Floor HardSigmoid InstanceNormalization LeakyRelu Log Max Mean "
     "Min Neg Reciprocal Relu Selu Sigmoid Sqrt Sum Tanh Tile "},
});

bool is_as_in_opset_seven(const NodeDef& node, std::int64_t version) {
  if (!node.domain.empty() || version >= 7) return false;
  const std::string name = fmt::format(" {} ", node.op_type);
  return std::ranges::any_of(kOlderThanSeven, [&](const Unchanged& each) {
    return each.since <= version && each.operators.find(name) != std::string_view::npos;
  });
}

std::string_view domain_name(const std::string& domain) {
  return domain.empty() ? std::string_view("ai.onnx") : domain;
}

class Planner {
 public:
  explicit Planner(const ModelDef& model) : model_(&model) {
    for (const FunctionDef& function : model.functions) {
      if (!functions_.try_emplace({function.domain, function.name, function.overload}, &function)
               .second) {
        fail(Code::kInvalidArgument, "the model defines the function '{}' twice", function.name);
      }
    }
  }

  Plan plan() && {
    visit(model_->graph, model_->opsets, 0);
    if (missing_.empty()) return std::move(plan_);
    std::vector<std::string> entries;
    entries.reserve(missing_.size());
    for (const auto& [op, nodes] : missing_) {
      entries.push_back(fmt::format("{} ({}, {} node{})", op.second, op.first, nodes.size(),
                                    nodes.size() == 1 ? "" : "s"));
    }
    fail(Code::kUnsupported, "the model uses operators that Ingot does not support: {}",
         fmt::join(entries, ", "));
  }

 private:
  void visit(const GraphDef& graph, const Opsets& opsets, int depth) {
    if (depth > kMaxDepth) {
      fail(Code::kUnsupported,
           "the model's functions call themselves, or nest with its subgraphs more than {} deep",
           kMaxDepth);
    }
    for (const NodeDef* node : add_schedule(graph, plan_.schedules).nodes) {
      if (++node_count_ > kMaxNodes) {
        fail(Code::kUnsupported, "the model expands to more than {} nodes", kMaxNodes);
      }
      const Callee callee = plan_.callees[node] = resolve(*node, opsets);
      if (callee.function != nullptr) {
        visit(callee.function->body, callee.function->opsets, depth + 1);
        for (const GraphDef* fallback : subgraphs_of(callee.function->defaults)) {
          visit(*fallback, callee.function->opsets, depth + 1);
        }
      }
      for (const GraphDef* subgraph : subgraphs_of(*node)) visit(*subgraph, opsets, depth + 1);
    }
  }

  Callee resolve(const NodeDef& node, const Opsets& opsets) {
    const auto function = functions_.find({node.domain, node.op_type, node.overload});
    if (function != functions_.end()) return {.function = function->second};
    const Operator* op = find_operator(node.domain, node.op_type);
    if (op != nullptr) return {.op = op, .opset = checked_opset(node, opsets)};
    missing_[{domain_name(node.domain), node.op_type}].insert(&node);
    return {};
  }

  [[nodiscard]] std::int64_t checked_opset(const NodeDef& node, const Opsets& local) const {
    const Opsets& opsets = local.contains(node.domain) ? local : model_->opsets;
    const auto [oldest, newest] = *supported_opsets(node.domain);
    const auto entry = opsets.find(node.domain);
    if (entry == opsets.end()) {
      // ONNX Runtime's optimiser adds its own operators without importing their domain.
      if (oldest == newest) return newest;
      fail(Code::kInvalidArgument,
           "the model is truncated or damaged: it names no opset of {}, which {} belongs to",
           domain_name(node.domain), describe(node));
    }
    const std::int64_t version = entry->second;
    if (is_as_in_opset_seven(node, version)) return 7;
    if (version < oldest || version > newest) {
      fail(Code::kUnsupported,
           "the model uses opset {} of {}, and Ingot supports {} to {}. Export it with one of "
           "those, or convert it with onnx.version_converter",
           version, domain_name(node.domain), oldest, newest);
    }
    return version;
  }

  using Name = std::string_view;

  const ModelDef* model_;
  std::map<std::tuple<Name, Name, Name>, const FunctionDef*> functions_;
  std::map<std::pair<Name, Name>, std::set<const NodeDef*>> missing_;
  std::int64_t node_count_ = 0;
  Plan plan_;
};

}  // namespace

Plan plan_import(const ModelDef& model) { return Planner(model).plan(); }

}  // namespace ingot::onnx
