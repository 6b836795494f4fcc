// A product runs on float16 tensor cores if its operands and its result are stored so. Whatever
// else reads or writes those tensors still computes in float32, with a cast at the edge.
#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "core/fail.h"
#include "graph/fold.h"
#include "graph/gpu_support.h"
#include "passes/gpu/product_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

constexpr DType kHalf = DType::kFloat16;
constexpr DType kSingle = DType::kFloat32;

bool is_cast(const Term& term) { return term.kind == Term::Kind::kApply && term.fn == Fn::kCast; }

// Whether `body` ends by widening the term before.
bool widens_half(const Body& body) {
  const std::vector<Term>& terms = body.terms;
  return is_cast(terms.back()) && terms.back().arguments[0] + 2 == terms.size() &&
         terms.end()[-2].dtype == kHalf;
}

bool holds_only_halves(const Value* value) {
  if (const Tensor* tensor = known_tensor(value)) {
    return std::ranges::all_of(tensor->elements<float>(), [](float x) {
      return Scalar::from_real(kHalf, x).real == x || std::isnan(x);
    });
  }
  const auto* fused = produced_by<Fused>(value);
  return fused != nullptr && std::ranges::all_of(fused->kernel->stages, [](const Stage& stage) {
           const Term& last = stage.body.terms.back();
           return widens_half(stage.body) ||
                  (last.kind == Term::Kind::kLiteral && last.literal.real == 0);
         });
}

// Whether the model rounds the sums to float16 itself. A bias that it adds to them first may cancel
// most of their bits.
bool rounds_to_half(const Stage& stage) {
  const std::vector<Term>& terms = stage.body.terms;
  const auto keeps_sums_wide = [&](const Term& term) {
    return !(is_cast(term) && term.dtype == kHalf) &&
           std::ranges::any_of(term.arguments, [&](int argument) {
             return terms[argument].kind == Term::Kind::kAnchor;
           });
  };
  return terms.size() > 1 && std::ranges::none_of(terms, keeps_sums_wide);
}

Tensor rounded(const Tensor& tensor, const std::string& source) {
  Tensor halves(kHalf, tensor.shape());
  const std::span<const float> singles = tensor.elements<const float>();
  for (std::size_t i = 0; i < singles.size(); ++i) {
    const Scalar half = Scalar::from_real(kHalf, singles[i]);
    if (std::isinf(half.real) && !std::isinf(singles[i])) {
      fail(Code::kInvalidArgument,
           "{}: the weight {} is too large for float16. Compile with precision=tf32 or float32",
           source, singles[i]);
    }
    store(halves, i, half);
  }
  return halves;
}

// Casts each load back to the dtype that it had when the body was made.
Body with_casts(const Body& body) {
  Body result;
  std::vector<int> places;
  for (Term term : body.terms) {
    for (int& argument : term.arguments) argument = places[argument];
    const DType wanted = term.dtype;
    if (term.kind == Term::Kind::kLoad) term.dtype = term.operand.buffer->dtype;
    result.terms.push_back(std::move(term));
    if (result.dtype() != wanted) {
      result.terms.push_back({.kind = Term::Kind::kApply,
                              .dtype = wanted,
                              .fn = Fn::kCast,
                              .arguments = {static_cast<int>(result.terms.size()) - 1}});
    }
    places.push_back(static_cast<int>(result.terms.size()) - 1);
  }
  return result;
}

class Narrower {
 public:
  Narrower(Module& module, bool may_round) : may_round_(may_round) {
    survey(module.main);
    if (products_.empty()) return;
    for (const Node* node : products_) {
      for (const Operand& factor : anchor_operands(*only_stage(node)))
        factors_.insert(factor.buffer);
    }
    choose(module.main);
    for (Value* value : chosen_) value->dtype = kHalf;
    add_casts(module.main);
  }

 private:
  void survey(Graph& graph) {
    fixed_.insert(graph.results.begin(), graph.results.end());
    for (const auto& node : graph.nodes) {
      for (Graph& region : node->regions) survey(region);
      const auto* fused = node->as<Fused>();
      if (fused == nullptr || gpu_obstacle(*fused->kernel)) {
        fixed_.insert(node->inputs.begin(), node->inputs.end());
        for (const auto& output : node->outputs) fixed_.insert(output.get());
      } else if (const Stage* stage = only_stage(node.get()); stage != nullptr && suits(*stage)) {
        products_.insert(node.get());
      }
    }
  }

  [[nodiscard]] bool suits(const Stage& stage) const {
    const auto product = as_library_product(stage);
    if (!product || anchor_dtype(stage) != kSingle || product->left.buffer->dtype != kSingle ||
        product->right.buffer->dtype != kSingle) {
      return false;
    }
    return may_round_ || (rounds_to_half(stage) && holds_only_halves(product->left.buffer) &&
                          holds_only_halves(product->right.buffer));
  }

  [[nodiscard]] bool can_change(const Value* value) const {
    return value->producer != nullptr && value->dtype == kSingle && !fixed_.contains(value);
  }

  // What a kernel that only widens `value` reads, if it moves no element.
  static Value* narrow_original(const Value* value) {
    const Stage* stage = only_stage(value->producer);
    if (stage == nullptr || stage->body.terms.size() != 2 || !widens_half(stage->body))
      return nullptr;
    const Term& load = stage->body.terms.front();
    const bool in_place = load.kind == Term::Kind::kLoad && load.operand.access == stage->store;
    return in_place ? load.operand.buffer : nullptr;
  }

  // The float16 that the node at `index` is to read for `value`. `index` follows that node.
  Value* as_half(Graph& graph, std::size_t& index, Value* value) {
    if (value->dtype == kHalf) return value;
    if (const Tensor* tensor = known_tensor(value)) {
      auto constant =
          std::make_unique<Node>(Constant{rounded(*tensor, graph.nodes[index]->source())});
      Value* half = constant->add_output({kHalf, value->shape});
      graph.nodes.insert(graph.nodes.begin() + static_cast<std::ptrdiff_t>(index++),
                         std::move(constant));
      return half;
    }
    if (Value* original = narrow_original(value)) return original;
    if (!can_change(value)) return insert_cast(graph, index++, value, kHalf);
    chosen_.insert(value);
    return value;
  }

  // A residual that is wide may be a mask of huge numbers, or a sum over many layers.
  [[nodiscard]] bool takes_epilogue(const Stage& stage) const {
    const auto is_narrow = [&](const std::optional<Operand>& operand) {
      return !operand || operand->buffer->dtype == kHalf || chosen_.contains(operand->buffer) ||
             (may_round_ && factors_.contains(operand->buffer) && can_change(operand->buffer));
    };
    const auto epilogue = as_library_epilogue(stage, /*halves=*/true);
    if (!epilogue || !is_narrow(epilogue->residual)) return false;
    const Tensor* bias = epilogue->bias ? known_tensor(epilogue->bias->buffer) : nullptr;
    if (bias == nullptr || bias->dtype() != kSingle) return is_narrow(epilogue->bias);
    constexpr float kModerate = 1024;
    return may_round_ ? std::ranges::all_of(bias->elements<float>(),
                                            [](float x) { return std::abs(x) <= kModerate; })
                      : holds_only_halves(epilogue->bias->buffer);
  }

  void choose(Graph& graph) {
    for (std::size_t index = 0; index < graph.nodes.size(); ++index) {
      Node* node = graph.nodes[index].get();
      for (Graph& region : node->regions) choose(region);
      if (products_.erase(node) == 0) continue;
      Value* output = node->output();
      bool fuses = takes_epilogue(*only_stage(node));
      const bool wanted =
          factors_.contains(output) || (fuses && (may_round_ || holds_only_halves(output)));
      const bool is_dense = only_stage(node)->store.is_contiguous(only_stage(node)->shape);
      if (!is_dense || (output->dtype != kHalf && !(wanted && can_change(output)))) {
        node = &split_off_anchor(graph, index);
        fuses = false;
      }
      if (node->output()->dtype != kHalf) chosen_.insert(node->output());

      Stage stage = *only_stage(node);
      for (Operand* factor : factors_of(stage))
        factor->buffer = as_half(graph, index, factor->buffer);
      for (Term& term : stage.body.terms) {
        if (fuses && term.kind == Term::Kind::kLoad &&
            known_tensor(term.operand.buffer) != nullptr) {
          term.operand.buffer = as_half(graph, index, term.operand.buffer);
        }
      }
      set_kernel(*node, {{std::move(stage)}});
    }
  }

  void add_casts(Graph& graph) const {
    for (const auto& node : graph.nodes) {
      for (Graph& region : node->regions) add_casts(region);
      const auto* fused = node->as<Fused>();
      if (fused == nullptr) continue;
      Kernel kernel = *fused->kernel;
      for (Stage& stage : kernel.stages) {
        for (Body* body : bodies_of(stage)) *body = with_casts(*body);
        if (!chosen_.contains(node->output())) continue;
        if (widens_half(stage.body)) stage.body.terms.pop_back();
        stage.body = cast_to(stage.body, kHalf);
      }
      set_kernel(*node, std::move(kernel));
    }
  }

  bool may_round_;
  std::unordered_set<const Node*> products_;
  std::unordered_set<const Value*> factors_;
  std::unordered_set<const Value*> fixed_;  // What more than the GPU's kernels see.
  std::unordered_set<Value*> chosen_;
};

}  // namespace

void store_halves(Module& module, bool may_round) { const Narrower narrower(module, may_round); }

}  // namespace ingot::passes
