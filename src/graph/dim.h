// Symbolic integers: the extents, strides and offsets of tensors whose sizes are free.
#pragma once

#include <compare>
#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "ingot/abi.h"

namespace ingot::graph {

/// An inclusive range. An end at the limit of int64 means that none is known.
struct Bounds {
  std::int64_t min = std::numeric_limits<std::int64_t>::min();
  std::int64_t max = std::numeric_limits<std::int64_t>::max();
};

/// What any axis of a tensor satisfies.
inline constexpr Bounds kExtentBounds{0, INGOT_MAX_EXTENT};

/// An immutable polynomial over symbols, floor divisions, minima and maxima, in a canonical form.
/// Dims that compare equal are equal for all values of the symbols; the converse need not hold.
/// Arithmetic throws if a coefficient overflows.
class Dim {
 public:
  struct Atom;
  /// A coefficient times a sorted product of atoms.
  struct Term {
    std::int64_t coefficient = 0;
    std::vector<std::shared_ptr<const Atom>> factors;
  };

  Dim(std::int64_t value = 0) : offset_(value) {}  // NOLINT(*-explicit-constructor)
  /// Symbols are told apart by name alone.
  static Dim symbol(std::string name, Bounds bounds = kExtentBounds);

  [[nodiscard]] std::optional<std::int64_t> constant() const;
  /// The name, if this is exactly one symbol.
  [[nodiscard]] std::optional<std::string> symbol_name() const;
  [[nodiscard]] Bounds bounds() const;
  /// Adds the names of the symbols that this mentions.
  void collect_symbols(std::set<std::string>& names) const;
  [[nodiscard]] bool mentions(const std::string& symbol) const;
  /// How many atoms it has when written out.
  [[nodiscard]] std::size_t length() const;
  /// Its value if every symbol were `typical`: for heuristics only.
  [[nodiscard]] double estimate(double typical = 64) const;
  /// Dims that differ have different texts.
  [[nodiscard]] std::string str() const;

  /// The value is offset() plus the sum of terms().
  [[nodiscard]] std::int64_t offset() const { return offset_; }
  [[nodiscard]] std::span<const Term> terms() const { return terms_; }

  friend Dim operator+(const Dim& a, const Dim& b);
  friend Dim operator*(const Dim& a, const Dim& b);
  friend Dim operator-(const Dim& a) { return a * -1; }
  friend Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
  friend bool operator==(const Dim& a, const Dim& b) { return std::is_eq(compare(a, b)); }
  /// An arbitrary but fixed order, for containers. See always_at_most for the numeric one.
  static std::strong_ordering compare(const Dim& a, const Dim& b);
  struct Less {
    bool operator()(const Dim& a, const Dim& b) const { return std::is_lt(compare(a, b)); }
  };

  /// For the functions below; `atom` must already be as simple as it gets.
  static Dim from_atom(Atom atom);
  static Dim from_term(Term term);

 private:
  std::vector<Term> terms_;
  std::int64_t offset_ = 0;
};

struct Dim::Atom {
  enum class Kind : std::uint8_t { kSymbol, kFloorDiv, kMin, kMax, kBroadcast };

  Kind kind = Kind::kSymbol;
  std::string name;  ///< Of a symbol.
  Dim left, right;   ///< Of the others.
  Bounds bounds;
};

/// Rounds down. A divisor that is 0 at run time gives an unspecified value, and never a trap.
Dim floor_div(const Dim& a, const Dim& b);
/// Rounds up, for a positive divisor.
Dim ceil_div(const Dim& a, const Dim& b);
/// a / b, if b divides a as a polynomial.
std::optional<Dim> exact_div(const Dim& a, const Dim& b);
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
/// The extent that two broadcast to: the one that is not 1, provided that they do broadcast.
Dim broadcast_extent(const Dim& a, const Dim& b);
/// 1 where a == b and 0 elsewhere.
Dim indicator_equal(const Dim& a, const Dim& b);
/// Whether a <= b can be proved.
bool always_at_most(const Dim& a, const Dim& b);

/// Whether `dim` has no symbol outside `names`.
bool only_mentions(const Dim& dim, const std::set<std::string>& names);

using Dims = std::vector<Dim>;

/// `a` followed by `b`.
Dims joined(Dims a, const Dims& b);
Dim product(std::span<const Dim> dims);
/// The extents, if all are constant.
std::optional<std::vector<std::int64_t>> constant_shape(std::span<const Dim> dims);
/// Row-major strides, in elements.
Dims dense_strides(std::span<const Dim> shape);
/// Such as "[batch, 2*length + 1]".
std::string to_string(std::span<const Dim> dims);

}  // namespace ingot::graph
