// Dims at run time. A program keeps the value of each symbol in an int64 array on its stack.
#pragma once

#include <map>
#include <string>

#include "codegen/lang.h"
#include "graph/graph.h"

namespace ingot::codegen {

/// The place of each symbol in that array.
class SymbolTable {
 public:
  explicit SymbolTable(const graph::Module& module);

  [[nodiscard]] std::int64_t size() const { return std::ssize(places_); }
  [[nodiscard]] Ptr address(Ptr values, const std::string& symbol) const {
    return values + places_.at(symbol);
  }

  /// Emits `dim` as an int64. If `overflowed` is given, it is set when the arithmetic overflows.
  Expr evaluate(const graph::Dim& dim, Ptr values, const Var* overflowed = nullptr) const;

 private:
  std::map<std::string, std::int64_t> places_;
};

/// Rounds down, and never traps.
Expr floor_divide(Expr a, Expr b);

}  // namespace ingot::codegen
