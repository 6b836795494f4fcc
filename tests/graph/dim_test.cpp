#include "graph/dim.h"

#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <map>
#include <random>

#include "ingot/error.h"

namespace ingot::graph {
namespace {

using Values = std::map<std::string, std::int64_t>;

std::int64_t divide_down(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

std::int64_t value_of(const Dim& dim, const Values& values) {
  std::int64_t sum = dim.offset();
  for (const Dim::Term& term : dim.terms()) {
    std::int64_t value = term.coefficient;
    for (const auto& atom : term.factors) {
      const std::int64_t left = value_of(atom->left, values);
      const std::int64_t right = value_of(atom->right, values);
      using enum Dim::Atom::Kind;
      if (atom->kind == kSymbol) value *= values.at(atom->name);
      if (atom->kind == kFloorDiv) value *= divide_down(left, right);
      if (atom->kind == kMin) value *= std::min(left, right);
      if (atom->kind == kMax) value *= std::max(left, right);
    }
    sum += value;
  }
  return sum;
}

const Dim kA = Dim::symbol("a");
const Dim kB = Dim::symbol("b");

TEST(Dim, HasOneFormForEqualPolynomials) {
  EXPECT_EQ((kA + 1) * (kB - 2), kB * kA + kB - kA * 2 - 2);
  EXPECT_EQ(kA + kB - kA, kB);
  EXPECT_NE(kA, kB);
  EXPECT_EQ((kA * kB * 2 - kB + 3).str(), "2*a*b - b + 3");
}

TEST(Dim, DividesPolynomialsExactly) {
  EXPECT_EQ(exact_div((kA + 1) * (kB + 2) * 6, (kB + 2) * 3), (kA + 1) * 2);
  EXPECT_EQ(exact_div(kA * 6 + 1, 3), std::nullopt);
  EXPECT_EQ(exact_div(kA, kB), std::nullopt);
}

TEST(Dim, AgreesOnTheExtentsOfStridedConvolutions) {
  const auto output = [](const Dim& x, int size, int pad) {
    return floor_div(x + 2 * pad - size, 2) + 1;
  };
  EXPECT_EQ(output(kA, 3, 1), output(kA, 1, 0));
  EXPECT_EQ(output(output(kA, 7, 3), 3, 1), ceil_div(kA, 4));
}

TEST(Dim, ResolvesTheClampsOfASlice) {
  EXPECT_EQ(min(kA, std::numeric_limits<std::int64_t>::max()), kA);
  EXPECT_EQ(max(min(kA, 512), 0), min(kA, 512));
  EXPECT_TRUE(always_at_most(min(kA, 512), kA));
  EXPECT_TRUE(always_at_most(floor_div(kA, 2), kA));
  EXPECT_FALSE(always_at_most(kA, 512));
}

TEST(Dim, ThrowsOnOverflow) {
  EXPECT_THROW(kA * INGOT_MAX_EXTENT * INGOT_MAX_EXTENT, Error);
  EXPECT_THROW(floor_div(kA, 0), Error);
}

// An expression, built both symbolically and on plain numbers.
struct Twin {
  Dim dim;
  std::int64_t number;
};

Twin random_twin(std::mt19937& random, const Values& values, int depth) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  if (depth == 0) {
    const int leaf = below(13) - 4;
    if (leaf % 3 == 0) return {kA, values.at("a")};
    return leaf % 4 == 0 ? Twin{kB, values.at("b")} : Twin{leaf, leaf};
  }
  const Twin x = random_twin(random, values, below(depth));
  const Twin y = random_twin(random, values, below(depth));
  const int divisor = below(2) == 0 ? below(6) + 1 : -below(3) - 1;
  switch (below(8)) {
    case 0:
      return {x.dim + y.dim, x.number + y.number};
    case 1:
      return {x.dim - y.dim, x.number - y.number};
    case 2:
      return {x.dim * y.dim, x.number * y.number};
    case 3:
      return {min(x.dim, y.dim), std::min(x.number, y.number)};
    case 4:
      return {max(x.dim, y.dim), std::max(x.number, y.number)};
    case 5:
      return {indicator_equal(x.dim, y.dim), x.number == y.number ? 1 : 0};
    case 6:
      return {floor_div(x.dim, kB + 1), divide_down(x.number, values.at("b") + 1)};
    default:
      return {floor_div(x.dim, divisor), divide_down(x.number, divisor)};
  }
}

TEST(Dim, SimplifiesBoundsAndProvesSoundly) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int round = 0; round < 20000; ++round) {
    const Values values = {{"a", random() % 12}, {"b", random() % 5}};
    const Twin x = random_twin(random, values, 5);
    const Twin y = random_twin(random, values, 3);
    ASSERT_EQ(value_of(x.dim, values), x.number) << x.dim.str();
    ASSERT_LE(x.dim.bounds().min, x.number) << x.dim.str();
    ASSERT_GE(x.dim.bounds().max, x.number) << x.dim.str();
    ASSERT_TRUE(x.number <= y.number || !always_at_most(x.dim, y.dim))
        << x.dim.str() << " <= " << y.dim.str();
  }
}

}  // namespace
}  // namespace ingot::graph
