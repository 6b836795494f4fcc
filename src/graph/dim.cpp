#include "graph/dim.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <numeric>

#include "core/fail.h"

namespace ingot::graph {
namespace {

using Atom = Dim::Atom;
using Term = Dim::Term;
using AtomPointer = std::shared_ptr<const Atom>;

constexpr std::int64_t kLowest = std::numeric_limits<std::int64_t>::min();
constexpr std::int64_t kHighest = std::numeric_limits<std::int64_t>::max();

// Each product can square the number of terms, and each atom can double the length.
constexpr std::size_t kLongest = 20'000;

void check_length(std::size_t length) {
  if (length <= kLongest) return;
  fail(Code::kUnsupported,
       "a size is too complex: the limit is a formula of {} parts. Fix some of the free dimensions "
       "that it depends on",
       kLongest);
}

[[noreturn]] void overflow() { fail(Code::kInvalidArgument, "a size overflows 64 bits"); }

std::int64_t checked_add(std::int64_t a, std::int64_t b) {
  if (__builtin_add_overflow(a, b, &a)) overflow();
  return a;
}

std::int64_t checked_multiply(std::int64_t a, std::int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

// For a positive divisor.
std::int64_t divide_down(std::int64_t a, std::int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }

std::int64_t saturating_add(std::int64_t a, std::int64_t b, std::int64_t unknown) {
  if (a == unknown || b == unknown) return unknown;
  std::int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return a < 0 ? kLowest : kHighest;
  return sum;
}

std::int64_t saturating_multiply(std::int64_t a, std::int64_t b) {
  if (a == 0 || b == 0) return 0;
  const bool unknown = a == kLowest || a == kHighest || b == kLowest || b == kHighest;
  std::int64_t result = 0;
  if (!unknown && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) == (b < 0) ? kHighest : kLowest;
}

Bounds multiply(Bounds a, Bounds b) {
  const auto [low, high] =
      std::minmax({saturating_multiply(a.min, b.min), saturating_multiply(a.min, b.max),
                   saturating_multiply(a.max, b.min), saturating_multiply(a.max, b.max)});
  return {low, high};
}

std::strong_ordering compare_atoms(const AtomPointer& a, const AtomPointer& b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Atom::Kind::kSymbol) return a->name <=> b->name;
  const auto left = Dim::compare(a->left, b->left);
  return std::is_neq(left) ? left : Dim::compare(a->right, b->right);
}

bool atom_less(const AtomPointer& a, const AtomPointer& b) {
  return std::is_lt(compare_atoms(a, b));
}

// Higher degrees first. Multiplication keeps this order, which exact_div relies on.
std::strong_ordering compare_products(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(),
                                                b.factors.begin(), b.factors.end(), compare_atoms);
}

void add_term(std::vector<Term>& terms, Term term) {
  const auto place = std::ranges::lower_bound(
      terms, term, [](const Term& x, const Term& y) { return std::is_lt(compare_products(x, y)); });
  if (place == terms.end() || std::is_neq(compare_products(*place, term))) {
    terms.insert(place, std::move(term));
    return;
  }
  place->coefficient = checked_add(place->coefficient, term.coefficient);
  if (place->coefficient == 0) terms.erase(place);
}

std::vector<Term> terms_and_offset(const Dim& dim) {
  std::vector<Term> terms(dim.terms().begin(), dim.terms().end());
  if (dim.offset() != 0) terms.push_back({dim.offset(), {}});
  return terms;
}

// The atom, if `dim` is one atom plus a constant.
const Atom* lone_atom(const Dim& dim) {
  if (dim.terms().size() != 1) return nullptr;
  const Term& term = dim.terms().front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front().get() : nullptr;
}

// Models name dimensions such things as "past + 1", which must not read as that sum.
std::string symbol_text(const std::string& name) {
  const auto is_plain = [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; };
  const bool plain = std::ranges::all_of(name, is_plain) && name.find_first_of("0123456789") != 0;
  return plain ? name : fmt::format("{:?}", name);
}

std::string atom_text(const Atom& atom) {
  constexpr std::string_view kNames[] = {"", "div", "min", "max", "broadcast"};
  if (atom.kind == Atom::Kind::kSymbol) return symbol_text(atom.name);
  return fmt::format("{}({}, {})", kNames[static_cast<int>(atom.kind)], atom.left.str(),
                     atom.right.str());
}

double estimate_atom(const Atom& atom, double typical) {
  if (atom.kind == Atom::Kind::kSymbol) return typical;
  const double left = atom.left.estimate(typical);
  const double right = atom.right.estimate(typical);
  if (atom.kind == Atom::Kind::kFloorDiv) return right == 0 ? 0 : std::floor(left / right);
  return atom.kind == Atom::Kind::kMin ? std::min(left, right) : std::max(left, right);
}

// Bounds alone forget that min(n, 512) and n move together, so this also opens atoms up.
bool never_negative(const Dim& dim, int depth) {
  if (dim.bounds().min >= 0) return true;
  if (depth == 0) return false;
  for (const Term& term : dim.terms()) {
    const Atom& atom = *term.factors.front();
    if (term.factors.size() != 1 || atom.kind == Atom::Kind::kSymbol) continue;
    const Dim rest = dim - Dim::from_term(term);
    const std::int64_t scale = term.coefficient;
    if (atom.kind == Atom::Kind::kFloorDiv) {
      if (!atom.right.constant()) continue;
      const Dim numerator = scale > 0 ? atom.left - atom.right + 1 : atom.left;
      return never_negative(rest * atom.right + numerator * scale + atom.right - 1, depth - 1);
    }
    const bool left = never_negative(rest + atom.left * scale, depth - 1);
    const bool either_will_do = atom.kind == (scale > 0 ? Atom::Kind::kMax : Atom::Kind::kMin);
    return left == either_will_do ? left : never_negative(rest + atom.right * scale, depth - 1);
  }
  return false;
}

Dim floor_div_by_positive(const Dim& a, std::int64_t divisor) {
  Dim quotient = divide_down(a.offset(), divisor);
  std::int64_t offset = a.offset() % divisor;
  if (offset < 0) offset += divisor;
  Dim rest;
  std::int64_t common = divisor;
  for (const Term& term : a.terms()) {
    if (term.coefficient % divisor == 0) {
      quotient = quotient + Dim::from_term({term.coefficient / divisor, term.factors});
    } else {
      rest = rest + Dim::from_term(term);
      common = std::gcd(common, term.coefficient % divisor);
    }
  }
  if (rest == 0) return quotient;
  rest = exact_div(rest, common).value() + offset / common;
  divisor /= common;

  const Atom* inner = lone_atom(rest);
  if (inner != nullptr && inner->kind == Atom::Kind::kFloorDiv && inner->right.constant()) {
    return quotient + floor_div(inner->left + inner->right * rest.offset(), inner->right * divisor);
  }
  Bounds bounds = rest.bounds();
  if (bounds.min != kLowest) bounds.min = divide_down(bounds.min, divisor);
  if (bounds.max != kHighest) bounds.max = divide_down(bounds.max, divisor);
  if (bounds.min == bounds.max) return quotient + bounds.min;
  return quotient + Dim::from_atom({Atom::Kind::kFloorDiv, "", rest, divisor, bounds});
}

Dim symmetric_atom(Atom::Kind kind, const Dim& a, const Dim& b, Bounds bounds) {
  const bool ordered = Dim::Less{}(a, b);
  return Dim::from_atom({kind, "", ordered ? b : a, ordered ? a : b, bounds});
}

// Whether `whole` is `part`, or was broadcast from it.
bool absorbs(const Dim& whole, const Dim& part) {
  if (whole == part) return true;
  const Atom* atom = lone_atom(whole);
  return atom != nullptr && whole.offset() == 0 && atom->kind == Atom::Kind::kBroadcast &&
         (absorbs(atom->left, part) || absorbs(atom->right, part));
}

}  // namespace

Dim Dim::symbol(std::string name, Bounds bounds) {
  return from_atom({Atom::Kind::kSymbol, std::move(name), 0, 0, bounds});
}

Dim Dim::from_atom(Atom atom) {
  check_length(atom.left.length() + atom.right.length());
  return from_term({1, {std::make_shared<const Atom>(std::move(atom))}});
}

Dim Dim::from_term(Term term) {
  if (term.factors.empty() || term.coefficient == 0) return term.coefficient;
  Dim dim;
  dim.terms_.push_back(std::move(term));
  return dim;
}

std::optional<std::int64_t> Dim::constant() const {
  return terms_.empty() ? std::optional(offset_) : std::nullopt;
}

std::optional<std::string> Dim::symbol_name() const {
  const Atom* atom = lone_atom(*this);
  if (atom == nullptr || offset_ != 0 || atom->kind != Atom::Kind::kSymbol) return {};
  return atom->name;
}

Bounds Dim::bounds() const {
  Bounds sum{offset_, offset_};
  for (const Term& term : terms_) {
    Bounds bounds{term.coefficient, term.coefficient};
    for (const auto& factor : term.factors) bounds = multiply(bounds, factor->bounds);
    sum = {saturating_add(sum.min, bounds.min, kLowest),
           saturating_add(sum.max, bounds.max, kHighest)};
  }
  return sum;
}

void Dim::collect_symbols(std::set<std::string>& names) const {
  for (const Term& term : terms_) {
    for (const auto& factor : term.factors) {
      if (factor->kind == Atom::Kind::kSymbol) names.insert(factor->name);
      factor->left.collect_symbols(names);
      factor->right.collect_symbols(names);
    }
  }
}

bool Dim::mentions(const std::string& symbol) const {
  std::set<std::string> names;
  collect_symbols(names);
  return names.contains(symbol);
}

std::size_t Dim::length() const {
  std::size_t count = 0;
  for (const Term& term : terms_) {
    for (const auto& factor : term.factors)
      count += 1 + factor->left.length() + factor->right.length();
  }
  return count;
}

double Dim::estimate(double typical) const {
  auto sum = static_cast<double>(offset_);
  for (const Term& term : terms_) {
    auto value = static_cast<double>(term.coefficient);
    for (const auto& factor : term.factors) value *= estimate_atom(*factor, typical);
    sum += value;
  }
  return sum;
}

std::string Dim::str() const {
  std::string text;
  for (const Term& term : terms_and_offset(*this)) {
    std::vector<std::string> parts;
    const std::string digits = std::to_string(term.coefficient).substr(term.coefficient < 0);
    if (digits != "1" || term.factors.empty()) parts.push_back(digits);
    for (const auto& factor : term.factors) parts.push_back(atom_text(*factor));
    if (!text.empty()) {
      text += term.coefficient < 0 ? " - " : " + ";
    } else if (term.coefficient < 0) {
      text += "-";
    }
    text += fmt::to_string(fmt::join(parts, "*"));
  }
  return text.empty() ? "0" : text;
}

std::strong_ordering Dim::compare(const Dim& a, const Dim& b) {
  if (a.terms_.size() != b.terms_.size()) return a.terms_.size() <=> b.terms_.size();
  if (a.offset_ != b.offset_) return a.offset_ <=> b.offset_;
  return std::lexicographical_compare_three_way(a.terms_.begin(), a.terms_.end(), b.terms_.begin(),
                                                b.terms_.end(), [](const Term& x, const Term& y) {
                                                  return x.coefficient != y.coefficient
                                                             ? x.coefficient <=> y.coefficient
                                                             : compare_products(x, y);
                                                });
}

Dim operator+(const Dim& a, const Dim& b) {
  Dim sum = a;
  sum.offset_ = checked_add(a.offset_, b.offset_);
  for (const Term& term : b.terms_) add_term(sum.terms_, term);
  return sum;
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.terms_.empty() && b.terms_.empty()) return checked_multiply(a.offset_, b.offset_);
  Dim sum;
  const std::vector<Term> left = terms_and_offset(a);
  const std::vector<Term> right = terms_and_offset(b);
  if (!a.terms_.empty() && !b.terms_.empty()) {
    check_length(a.length() * right.size() + b.length() * left.size());
  }
  for (const Term& x : left) {
    for (const Term& y : right) {
      Term term{checked_multiply(x.coefficient, y.coefficient), {}};
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), atom_less);
      if (term.factors.empty()) {
        sum.offset_ = term.coefficient;
      } else {
        add_term(sum.terms_, std::move(term));
      }
    }
  }
  return sum;
}

std::optional<Dim> exact_div(const Dim& a, const Dim& b) {
  if (b == 0) return {};
  if (b == -1) return -a;
  const Term divisor = terms_and_offset(b).front();
  Dim quotient;
  for (Dim rest = a; rest != 0;) {
    const Term leading = terms_and_offset(rest).front();
    if (leading.coefficient == kLowest || leading.coefficient % divisor.coefficient != 0 ||
        !std::ranges::includes(leading.factors, divisor.factors, atom_less)) {
      return {};
    }
    Term term{leading.coefficient / divisor.coefficient, {}};
    std::ranges::set_difference(leading.factors, divisor.factors, std::back_inserter(term.factors),
                                atom_less);
    const Dim step = Dim::from_term(std::move(term));
    quotient = quotient + step;
    rest = rest - step * b;
  }
  return quotient;
}

Dim floor_div(const Dim& a, const Dim& b) {
  if (const auto divisor = b.constant()) {
    if (*divisor == 0) fail(Code::kInvalidArgument, "a size is divided by zero");
    return *divisor > 0 ? floor_div_by_positive(a, *divisor) : floor_div(-a, -b);
  }
  if (const auto quotient = exact_div(a, b)) return *quotient;
  const bool natural = a.bounds().min >= 0 && b.bounds().min >= 0;
  return Dim::from_atom(
      {Atom::Kind::kFloorDiv, "", a, b, natural ? Bounds{0, a.bounds().max} : Bounds{}});
}

Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + (b - 1), b); }

bool always_at_most(const Dim& a, const Dim& b) {
  const Bounds low = a.bounds();
  const Bounds high = b.bounds();
  if (low.max <= high.min) return true;
  if (low.min > high.max) return false;
  constexpr int kDepth = 6;
  try {
    return never_negative(b - a, kDepth);
  } catch (const Error&) {
    return false;  // The proof overflowed, not the model.
  }
}

Dim min(const Dim& a, const Dim& b) {
  if (always_at_most(a, b)) return a;
  if (always_at_most(b, a)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return symmetric_atom(Atom::Kind::kMin, a, b, {std::min(x.min, y.min), std::min(x.max, y.max)});
}

Dim max(const Dim& a, const Dim& b) {
  if (always_at_most(a, b)) return b;
  if (always_at_most(b, a)) return a;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return symmetric_atom(Atom::Kind::kMax, a, b, {std::max(x.min, y.min), std::max(x.max, y.max)});
}

Dim broadcast_extent(const Dim& a, const Dim& b) {
  if (absorbs(a, b)) return a;
  if (absorbs(b, a)) return b;
  const Bounds x = a.bounds();
  const Bounds y = b.bounds();
  return symmetric_atom(Atom::Kind::kBroadcast, a, b,
                        {std::min(x.min, y.min), std::max(x.max, y.max)});
}

Dim indicator_equal(const Dim& a, const Dim& b) {
  if (a.bounds().max < b.bounds().min || b.bounds().max < a.bounds().min) return 0;
  const Dim difference = a - b;
  return 1 - min(1, max(0, max(difference, -difference)));
}

bool only_mentions(const Dim& dim, const std::set<std::string>& names) {
  std::set<std::string> used;
  dim.collect_symbols(used);
  return std::ranges::all_of(used, [&](const std::string& name) { return names.contains(name); });
}

Dims joined(Dims a, const Dims& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

Dim product(std::span<const Dim> dims) {
  if (std::ranges::find(dims, Dim(0)) != dims.end()) return 0;
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies<>());
}

std::optional<std::vector<std::int64_t>> constant_shape(std::span<const Dim> dims) {
  std::vector<std::int64_t> shape;
  for (const Dim& dim : dims) {
    if (!dim.constant()) return {};
    shape.push_back(dim.offset());
  }
  return shape;
}

Dims dense_strides(std::span<const Dim> shape) {
  Dims strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::string to_string(std::span<const Dim> dims) {
  std::vector<std::string> texts;
  for (const Dim& dim : dims) texts.push_back(dim.str());
  return fmt::format("[{}]", fmt::join(texts, ", "));
}

}  // namespace ingot::graph
