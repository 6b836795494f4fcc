#include "codegen/frame.h"

namespace ingot::codegen {

using graph::Dim;

Expr Frame::unless_overflowed(const Checked& size) const {
  host_.fail_if(size.overflowed, "the inputs call for a tensor whose size overflows 64 bits");
  return size.value;
}

Expr Frame::evaluate(const Dim& dim) const {
  if (dim.constant() || dim.symbol_name()) return table_.evaluate(dim, symbols_);
  const Var overflowed(convert(0, DType::kBool));
  const Expr value = table_.evaluate(dim, symbols_, &overflowed);
  return unless_overflowed({value, overflowed.get()});
}

Exprs Frame::evaluate(const graph::Dims& dims) const {
  Exprs values;
  for (const Dim& dim : dims) values.push_back(evaluate(dim));
  return values;
}

Exprs Frame::evaluate_unchecked(const graph::Dims& dims) const {
  Exprs values;
  for (const Dim& dim : dims) values.push_back(table_.evaluate(dim, symbols_));
  return values;
}

void Frame::assign(const Dim& symbol, Expr value) const {
  table_.address(symbols_, symbol.symbol_name().value()).store(value);
}

}  // namespace ingot::codegen
