// Finds x / 2 * (1 + erf(x / sqrt 2)) in the bodies of kernels, in any order of its factors.
#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "graph/kernel.h"
#include "passes/kernel_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;
using Pair = std::pair<int, int>;

// Each method takes and gives indices of terms.
class Matcher {
 public:
  explicit Matcher(const Body& body) : terms_(body.terms) {}

  // What `index` is the GELU of.
  [[nodiscard]] std::optional<int> gelu_of(int index) const {
    for (const auto& [first, rest] : either_way(index, Fn::kMul)) {
      for (const auto& [second, third] : either_way(rest, Fn::kMul)) {
        for (const auto& [x, half, step] :
             {std::array{first, second, third}, {second, first, third}, {second, third, first}}) {
          if (is_number(half, 0.5) && is_step_of(step, x)) return x;
        }
      }
    }
    return {};
  }

 private:
  [[nodiscard]] bool applies(int index, Fn fn) const {
    const Term& term = terms_[index];
    return term.kind == Term::Kind::kApply && term.fn == fn && term.dtype == DType::kFloat32;
  }

  [[nodiscard]] std::vector<Pair> either_way(int index, Fn fn) const {
    if (!applies(index, fn)) return {};
    const std::vector<int>& arguments = terms_[index].arguments;
    return {{arguments[0], arguments[1]}, {arguments[1], arguments[0]}};
  }

  // Exporters round the root of 2 either way.
  [[nodiscard]] bool is_number(int index, double value) const {
    const Term& term = terms_[index];
    return term.kind == Term::Kind::kLiteral && std::abs(term.literal.real / value - 1) < 1e-7;
  }

  // 1 + erf(x / sqrt 2)
  [[nodiscard]] bool is_step_of(int index, int x) const {
    return std::ranges::any_of(either_way(index, Fn::kAdd), [&](const Pair& sum) {
      return is_number(sum.first, 1) && applies(sum.second, Fn::kErf) &&
             is_scaled(terms_[sum.second].arguments[0], x);
    });
  }

  // x / sqrt 2
  [[nodiscard]] bool is_scaled(int index, int x) const {
    const std::vector<int>& arguments = terms_[index].arguments;
    if (applies(index, Fn::kDiv)) {
      return arguments[0] == x && is_number(arguments[1], std::numbers::sqrt2);
    }
    return std::ranges::any_of(either_way(index, Fn::kMul), [&](const Pair& product) {
      return product.first == x && is_number(product.second, 1 / std::numbers::sqrt2);
    });
  }

  const std::vector<Term>& terms_;
};

void remove_unused_terms(Body& body) {
  std::vector<bool> used(body.terms.size());
  used.back() = true;
  for (std::size_t index = used.size(); index-- > 0;) {
    if (!used[index]) continue;
    for (const int argument : body.terms[index].arguments) used[argument] = true;
  }
  std::vector<Term> kept;
  std::vector<int> places;
  for (Term& term : body.terms) {
    const bool stays = used[places.size()];
    places.push_back(static_cast<int>(kept.size()));
    for (int& argument : term.arguments) argument = places[argument];
    if (stays) kept.push_back(std::move(term));
  }
  body.terms = std::move(kept);
}

void raise(Body& body) {
  bool found = false;
  for (int index = 0; index < body.terms.size(); ++index) {
    if (const auto x = Matcher(body).gelu_of(index)) {
      body.terms[index] = {.kind = Term::Kind::kGelu, .arguments = {*x}};
      found = true;
    }
  }
  if (found) remove_unused_terms(body);
}

}  // namespace

void raise_gelu(Module& module) {
  edit_stages(module.main, [](Stage& stage) { raise(stage.body); });
}

}  // namespace ingot::passes
