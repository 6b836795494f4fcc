// Counting n-grams of tokens.
#include <algorithm>
#include <array>
#include <map>

#include "core/fail.h"
#include "onnx/ops/ml/lookup.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

/// The n-grams to count, as a trie with one level for each length.
struct Pool {
  struct Level {
    /// Each prefix of this length: its parent's position * radix() + its last token's position.
    Integers edges;
    /// For each prefix, the n-gram that it is, if any. A last entry stands for all unknown ones.
    Integers grams;
  };

  [[nodiscard]] std::int64_t radix() const { return std::ssize(tokens) + 1; }

  Integers tokens;  ///< Ascending.
  std::vector<Level> levels;
};

/// Keeps the lengths [shortest, longest]. `count` n-grams are expected, and stands for none.
Pool read_pool(Node& node, std::int64_t shortest, std::int64_t longest, std::int64_t count) {
  if (node.has<Strings>("pool_strings")) {
    fail(Code::kUnsupported, "a pool of strings is not supported; give the tokens as integers");
  }
  const auto items = node.required<Integers>("pool_int64s");
  Integers starts = node.required<Integers>("ngram_counts");
  starts.push_back(std::ssize(items));
  if (starts.front() < 0 || !std::ranges::is_sorted(starts)) {
    fail(Code::kInvalidArgument, "'ngram_counts' must be ascending positions in the pool");
  }

  Pool pool{.tokens = items};
  std::ranges::sort(pool.tokens);
  pool.tokens.erase(std::unique(pool.tokens.begin(), pool.tokens.end()), pool.tokens.end());
  std::map<std::pair<std::int64_t, std::int64_t>, std::int64_t> positions;  // By level and edge.
  const auto add = [&](std::span<const std::int64_t> words, std::int64_t gram) {
    pool.levels.resize(words.size());
    std::int64_t prefix = 0;
    for (std::int64_t i = 0; i < std::ssize(words); ++i) {
      Pool::Level& level = pool.levels[i];
      const std::int64_t token =
          std::ranges::lower_bound(pool.tokens, words[i]) - pool.tokens.begin();
      const std::int64_t edge = prefix * pool.radix() + token;
      prefix = positions.try_emplace({i, edge}, std::ssize(level.edges)).first->second;
      if (prefix == std::ssize(level.edges)) level.edges.push_back(edge);
      level.grams.resize(level.edges.size() + 1, count);
    }
    std::int64_t& known = pool.levels.back().grams[prefix];
    if (known != count) {
      fail(Code::kInvalidArgument, "the pool has the n-gram [{}] twice", fmt::join(words, ", "));
    }
    known = gram;
  };

  std::int64_t gram = 0;
  for (std::int64_t length = 1; length < std::ssize(starts); ++length) {
    if ((starts[length] - starts[length - 1]) % length != 0) {
      fail(Code::kInvalidArgument, "the pool's {}-grams do not have {} tokens each", length,
           length);
    }
    for (std::int64_t at = starts[length - 1]; at < starts[length]; at += length, ++gram) {
      if (length >= shortest && length <= longest) add(std::span(items).subspan(at, length), gram);
    }
  }
  check_length("ngram_indexes", count, gram);
  return pool;
}

/// For `x` [rows, tokens], the n-gram found at each start, skip and length: [rows, any number].
std::vector<Expr> find_grams(const Node& node, const Pool& pool, Expr x, std::int64_t shortest,
                             std::int64_t most_skipped) {
  const Dim& length = x.extent(1);
  const Expr tokens = positions_in(node, pool.tokens, x, Repeats::kFirst);
  const Expr padded = tokens.pad(1, 0, 1, pool.tokens.size());
  const Dim skips = min(length, Dim(std::min<std::int64_t>(most_skipped, INGOT_MAX_EXTENT) + 1));
  const Expr distances = node.iota(skips).placed_at(0, 2) + 1;

  std::vector<Expr> found;
  Expr prefixes = x.like(0);
  for (std::int64_t i = 0; i < std::ssize(pool.levels); ++i) {
    // A unigram counts once, however many skips there are.
    const Expr next = i == 0 ? tokens.reshape({x.extent(0), 1, length})
                             : padded.take(1, min(node.iota(length) + distances * i, length));
    const Pool::Level& level = pool.levels[i];
    prefixes = positions_in(node, level.edges, prefixes * pool.radix() + next, Repeats::kFirst);
    if (i + 1 < shortest) continue;
    const Expr grams = node.vector(level.grams).take(0, prefixes);
    found.push_back(grams.reshape({x.extent(0), grams.extent(1) * length}));
  }
  return found;
}

Outputs tf_idf_vectorizer(Node& node) {
  const auto shortest = node.required<std::int64_t>("min_gram_length");
  const auto longest = node.required<std::int64_t>("max_gram_length");
  const auto most_skipped = node.required<std::int64_t>("max_skip_count");
  if (shortest < 1 || longest < shortest || most_skipped < 0) {
    fail(Code::kInvalidArgument, "n-grams cannot have from {} to {} tokens and skip up to {}",
         shortest, longest, most_skipped);
  }
  auto columns = node.required<Integers>("ngram_indexes");
  if (columns.empty() || std::ranges::min(columns) < 0 ||
      std::ranges::max(columns) >= INGOT_MAX_EXTENT) {
    fail(Code::kInvalidArgument, "'ngram_indexes' must be positions in the output");
  }
  const Pool pool = read_pool(node, shortest, longest, std::ssize(columns));

  const std::string_view mode = node.choice("mode", {"TF", "IDF", "TFIDF"});
  Floats weights(columns.size(), 1);
  if (const auto* given = node.find<Floats>("weights"); given != nullptr && !given->empty()) {
    check_length("weights", given->size(), columns.size());
    if (mode != "TF") weights = *given;
  }
  // What is no n-gram goes to a spare column.
  const std::int64_t width = std::ranges::max(columns) + 1;
  columns.push_back(width);
  weights.push_back(0);

  const Expr input = node.ranked_input(0, 1, 2);
  if (!is_integer(input.dtype())) {
    fail(Code::kInvalidArgument, "the pool holds integers, but the input is {}",
         name_of(input.dtype()));
  }
  const Expr x = input.cast(DType::kInt64).placed_at(2 - input.rank(), 2);
  Expr totals = node.scalar(DType::kFloat32, 0).broadcast({x.extent(0), width + 1});
  const std::vector<Expr> found = find_grams(node, pool, x, shortest, most_skipped);
  if (!found.empty()) {
    const Expr grams = concat(found, 1);
    graph::Scatter scatter{{0, graph::kIndexed}};
    if (mode != "IDF") scatter.combine = Fn::kAdd;
    totals = node.wrap(node.builder().scatter(totals.value(), scatter,
                                              node.vector(weights).take(0, grams).value(),
                                              {node.vector(columns).take(0, grams).value()}));
  }
  const Expr counted = totals.slice(1, 0, width);
  return input.rank() == 1 ? counted.flatten() : counted;
}

constexpr auto kOperators = std::to_array<Operator>({
    {"TfIdfVectorizer", tf_idf_vectorizer, "The pool must hold integers."},
});

}  // namespace

Operators text_operators() { return kOperators; }

}  // namespace ingot::onnx
