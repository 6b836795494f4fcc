#include "onnx/ops/ml/lookup.h"

#include <bit>
#include <map>

#include "core/fail.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

template <typename Key>
std::map<Key, std::int64_t> index_of(const std::vector<Key>& keys, Repeats repeats) {
  std::map<Key, std::int64_t> index;
  for (std::int64_t i = 0; i < std::ssize(keys); ++i) {
    const auto entry = index.try_emplace(keys[i], i).first;
    if (repeats == Repeats::kLast) entry->second = i;
  }
  return index;
}

// Exact at any size, which a number that goes through a Dim or a double need not be.
Expr exactly(const Node& node, std::int64_t value) { return node.vector(Integers{value}).scalar(); }

}  // namespace

Expr positions_in(const Node& node, const Integers& keys, Expr x, Repeats repeats) {
  constexpr std::uint64_t kSparse = 8;
  const std::int64_t nowhere = std::ssize(keys);
  if (keys.empty()) return x.like(nowhere).broadcast(x.shape());
  const auto index = index_of(keys, repeats);

  const std::int64_t least = index.begin()->first;
  const std::int64_t greatest = index.rbegin()->first;
  const std::uint64_t range = static_cast<std::uint64_t>(greatest) - least;
  if (range < kSparse * index.size()) {
    Integers table(range + 2, nowhere);
    for (const auto& [key, position] : index) table[key - least] = position;
    const Expr inside = (x >= exactly(node, least)) & (x <= exactly(node, greatest));
    return node.vector(table).take(0, select(inside, x - exactly(node, least), range + 1));
  }

  Integers sorted;
  Integers positions;
  for (const auto& [key, position] : index) {
    sorted.push_back(key);
    positions.push_back(position);
  }
  sorted.resize(std::bit_ceil(index.size()), greatest);
  positions.resize(sorted.size(), index.rbegin()->second);
  const Expr table = node.vector(sorted);
  Expr at = x.like(0);
  for (std::size_t step = sorted.size() / 2; step > 0; step /= 2) {
    const Expr next = at + step;
    at = select(table.take(0, next) <= x, next, at);
  }
  return select(equal(table.take(0, at), x), node.vector(positions).take(0, at), nowhere);
}

Expr positions_of_strings(Node& node, const Strings& keys, Repeats repeats) {
  const Datum x = node.datum(0);
  const auto* vocabulary = x.as<Vocabulary>();
  if (vocabulary == nullptr) {
    fail(Code::kInvalidArgument, "the keys are strings, but the input is {}",
         name_of(node.input(0).dtype()));
  }
  const auto index = index_of(keys, repeats);
  Integers positions;
  positions.reserve(vocabulary->words.size());
  for (const std::string& word : vocabulary->words) {
    const auto found = index.find(word);
    positions.push_back(found != index.end() ? found->second : std::ssize(keys));
  }
  return node.vector(positions).take(0, node.wrap(x.value));
}

}  // namespace ingot::onnx
