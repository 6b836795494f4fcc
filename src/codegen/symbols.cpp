#include "codegen/symbols.h"

#include "graph/memory_plan.h"

namespace ingot::codegen {

using graph::Dim;

SymbolTable::SymbolTable(const graph::Module& module) {
  std::set<std::string> names = graph::input_symbols(module);
  graph::for_each_node(module.main, [&](const graph::Node& node) {
    for (const Dim& symbol : node.symbols) symbol.collect_symbols(names);
  });
  for (const std::string& name : names) places_.emplace(name, size());
}

Expr floor_divide(Expr a, Expr b) {
  const Expr divisor = select((b == 0) | (b == -1), 1, b);
  const Expr inexact_and_negative = (a % divisor != 0) & ((a ^ divisor) < 0);
  const Expr quotient = a / divisor - convert(inexact_and_negative, DType::kInt64);
  return select(b == 0, 0, select(b == -1, -a, quotient));
}

Expr SymbolTable::evaluate(const Dim& dim, Ptr values, const Var* overflowed) const {
  const auto noted = [&](const Checked& result) {
    overflowed->set(overflowed->get() | result.overflowed);
    return result.value;
  };
  const auto atom_value = [&](const Dim::Atom& atom) {
    if (atom.kind == Dim::Atom::Kind::kSymbol) return address(values, atom.name).load();
    const Expr left = evaluate(atom.left, values, overflowed);
    const Expr right = evaluate(atom.right, values, overflowed);
    if (atom.kind == Dim::Atom::Kind::kFloorDiv) return floor_divide(left, right);
    if (atom.kind == Dim::Atom::Kind::kBroadcast) return select(left == 1, right, left);
    return atom.kind == Dim::Atom::Kind::kMin ? min(left, right) : max(left, right);
  };

  Expr sum = convert(dim.offset(), DType::kInt64);
  for (const Dim::Term& term : dim.terms()) {
    Expr value = term.coefficient;
    for (const auto& factor : term.factors) {
      const Expr next = atom_value(*factor);
      value = overflowed != nullptr ? noted(checked_multiply(next, value)) : next * value;
    }
    sum = overflowed != nullptr ? noted(checked_add(value, sum)) : value + sum;
  }
  return sum;
}

}  // namespace ingot::codegen
