// Einsum, as a chain of matrix products from left to right.
#include <algorithm>
#include <array>
#include <map>
#include <string>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// One character for each axis: a letter, or for an axis under the ellipsis a control character,
/// which sorts before the letters.
using Labels = std::string;

struct Term {
  Expr value;
  Labels labels;
};

constexpr std::string_view kEllipsis = "...";

bool has(const Labels& labels, char label) { return labels.find(label) != Labels::npos; }

bool is_letter(char label) {
  return (label >= 'a' && label <= 'z') || (label >= 'A' && label <= 'Z');
}

/// Ellipses of different lengths line up at their ends.
Labels parse_labels(std::string text, int ellipsis_rank) {
  Labels hidden;
  for (int axis = 0; axis < ellipsis_rank; ++axis) {
    hidden.push_back(static_cast<char>(INGOT_MAX_RANK - ellipsis_rank + axis + 1));
  }
  const std::size_t at = text.find(kEllipsis);
  if (at != std::string::npos) text.erase(at, kEllipsis.size());
  if (!std::ranges::all_of(text, is_letter)) {
    fail(Code::kInvalidArgument, "the equation has {:?} where it must have letters", text);
  }
  return at == std::string::npos ? text : text.insert(at, hidden);
}

std::vector<Term> parse_terms(const std::string& text, const std::vector<Expr>& inputs) {
  const auto count = std::ranges::count(text, ',') + 1;
  if (count != std::ssize(inputs)) {
    fail(Code::kInvalidArgument, "the equation has {} terms for {} inputs", count, inputs.size());
  }
  std::vector<Term> terms;
  std::size_t start = 0;
  for (const Expr& input : inputs) {
    const std::string term = text.substr(start, text.find(',', start) - start);
    start += term.size() + 1;
    const auto letters = static_cast<int>(std::ranges::count_if(term, is_letter));
    terms.push_back({input, parse_labels(term, input.rank() - letters)});
    if (std::ssize(terms.back().labels) != input.rank()) {
      fail(Code::kInvalidArgument, "the term {:?} does not fit an input of shape {}", term,
           graph::to_string(input.shape()));
    }
  }
  return terms;
}

/// `text` is what follows the arrow, if there is one.
Labels output_labels(const std::optional<std::string>& text, const std::vector<Term>& terms) {
  std::map<char, int> uses;
  for (const Term& term : terms) {
    for (const char label : term.labels) ++uses[label];
  }
  Labels labels;
  int ellipsis_rank = 0;
  for (const auto& [label, count] : uses) {
    if (!is_letter(label)) ++ellipsis_rank;
    if (!is_letter(label) || count == 1) labels.push_back(label);
  }
  if (!text) return labels;
  labels = parse_labels(*text, ellipsis_rank);
  for (const char label : labels) {
    if (uses.erase(label) == 0) {
      fail(Code::kInvalidArgument, "the output's label '{}' is repeated, or in no input", label);
    }
  }
  return labels;
}

/// Broadcasts each axis to its label's extent, and takes the diagonal where a label is repeated.
void align(std::vector<Term>& terms, graph::Builder& builder) {
  std::map<char, Dim> extents;
  for (const auto& [value, labels] : terms) {
    for (int axis = 0; axis < value.rank(); ++axis) {
      Dim& extent = extents.try_emplace(labels[axis], 1).first->second;
      extent = builder.broadcast_shapes({extent}, {value.extent(axis)}).front();
    }
  }
  for (auto& [value, labels] : terms) {
    Dims whole;
    Dims diagonal;
    Labels distinct;
    graph::View view;
    for (const char label : labels) {
      whole.push_back(extents.at(label));
      if (!has(distinct, label)) {
        distinct.push_back(label);
        diagonal.push_back(whole.back());
      }
      view.axes.push_back({.follows = static_cast<int>(distinct.find(label))});
    }
    value = value.broadcast(whole);
    if (distinct != labels) value = {builder, builder.view(value.value(), view, diagonal)};
    labels = distinct;
  }
}

/// The term with exactly these axes, summed over its others.
Expr arrange(const Term& term, const Labels& labels) {
  Axes summed;
  Labels left;
  for (int axis = 0; axis < term.value.rank(); ++axis) {
    if (has(labels, term.labels[axis])) {
      left.push_back(term.labels[axis]);
    } else {
      summed.push_back(axis);
    }
  }
  Axes permutation;
  for (const char label : labels) permutation.push_back(static_cast<int>(left.find(label)));
  return term.value.sum(summed).squeeze(summed).transpose(permutation);
}

Dims extents_of(const Term& term, const Labels& labels) {
  Dims extents;
  for (const char label : labels) extents.push_back(term.value.shape()[term.labels.find(label)]);
  return extents;
}

/// The product of two terms, summed over the labels that are not `needed` later.
Term contract(const Term& a, const Term& b, const Labels& needed) {
  Labels batch;
  Labels rows;
  Labels inner;
  Labels columns;
  for (const char label : a.labels) {
    if (has(b.labels, label)) {
      (has(needed, label) ? batch : inner).push_back(label);
    } else if (has(needed, label)) {
      rows.push_back(label);
    }
  }
  for (const char label : b.labels) {
    if (!has(a.labels, label) && has(needed, label)) columns.push_back(label);
  }
  const auto matrices = [&](const Term& term, const Labels& down, const Labels& across) {
    const Dims matrix = {product(extents_of(term, down)), product(extents_of(term, across))};
    return arrange(term, batch + down + across).reshape(joined(extents_of(term, batch), matrix));
  };
  const Expr left = matrices(a, rows, inner);
  const Expr right = matrices(b, inner, columns);
  const Expr result = inner.empty() ? left * right : matmul(left, right);
  return {result.reshape(joined(extents_of(a, batch + rows), extents_of(b, columns))),
          batch + rows + columns};
}

Outputs einsum(Node& node) {
  auto equation = node.required<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  std::vector<Term> terms = parse_terms(equation.substr(0, arrow), node.inputs());
  const Labels output = output_labels(
      arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)), terms);
  align(terms, node.builder());

  Term result = terms.front();
  for (std::size_t next = 1; next < terms.size(); ++next) {
    Labels needed = output;
    for (std::size_t later = next + 1; later < terms.size(); ++later) needed += terms[later].labels;
    result = contract(result, terms[next], needed);
  }
  return arrange(result, output);
}

constexpr auto kOperators = std::to_array<Operator>({
    {"Einsum", einsum},
});

}  // namespace

Operators einsum_operators() { return kOperators; }

}  // namespace ingot::onnx
