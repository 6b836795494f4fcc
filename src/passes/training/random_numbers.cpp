#include "passes/training/random_numbers.h"

#define XXH_INLINE_ALL
#include <fmt/format.h>
#include <xxhash.h>

#include <unordered_map>

#include "graph/notation.h"
#include "graph/rewrite.h"

namespace ingot::passes {
namespace {

using namespace graph;
using notation::Expr;

Expr literal(Builder& builder, DType dtype, std::uint64_t bits) {
  const Tensor tensor(dtype, {});
  store(tensor, 0, Scalar::from_integer(dtype, static_cast<std::int64_t>(bits)));
  return {builder, builder.constant(tensor)};
}

Expr shifted_down(Expr x, int bits) { return Expr::binary(Fn::kShiftRight, x, bits); }

// The last steps of MurmurHash3, after which each bit depends on every bit of `x`.
Expr mixed(Expr x) {
  const bool wide = x.dtype() == DType::kUInt64;
  const auto times = [&](std::uint64_t factor) {
    return x * literal(x.builder(), x.dtype(), factor);
  };
  x = x ^ shifted_down(x, wide ? 33 : 16);
  x = times(wide ? 0xff51afd7ed558ccd : 0x85ebca6b);
  x = x ^ shifted_down(x, wide ? 33 : 13);
  x = times(wide ? 0xc4ceb9fe1a85ec53 : 0xc2b2ae35);
  return x ^ shifted_down(x, wide ? 33 : 16);
}

/// What tells one node's numbers from another's.
struct Stream {
  std::uint64_t number;
  std::vector<Value*> iterations;  ///< Of the loops around it.
};

struct Streams {
  /// Goes by the node's name and not its place, which depends on what else is anchored.
  void add(const Node& node, const Random& random, const std::vector<Value*>& iterations) {
    const std::string name = fmt::format("{}", fmt::join(node.sources, ","));
    const std::uint64_t salt = ++namesakes[name] << 32 | random.seed.value_or(0);
    of.emplace(&node, Stream{XXH64(name.data(), name.size(), salt), iterations});
  }

  std::unordered_map<const Node*, Stream> of;
  std::unordered_map<std::string, std::uint64_t> namesakes;
};

void find_streams(const Graph& graph, const std::vector<Value*>& iterations, Streams& streams) {
  for (const auto& node : graph.nodes) {
    if (const auto* random = node->as<Random>()) streams.add(*node, *random, iterations);
    for (const Graph& region : node->regions) {
      std::vector<Value*> inner = iterations;
      if (node->as<Loop>() != nullptr) inner.push_back(region.parameters.front().get());
      find_streams(region, inner, streams);
    }
  }
}

Expr key_of(Builder& builder, Value* random, const Stream& stream) {
  Expr salt = mixed(literal(builder, DType::kUInt64, stream.number));
  for (Value* iteration : stream.iterations) {
    salt = mixed(salt + Expr(builder, iteration).cast(DType::kUInt64));
  }
  const Expr words(builder, random);
  // A reduction is a kernel of its own, so the key is computed once and not for each element.
  return mixed(words ^ mixed(salt + words.positions(0).cast(DType::kUInt64))).sum({0}).scalar();
}

}  // namespace

void hash_random_numbers(Module& module, Value* random) {
  Streams streams;
  find_streams(module.main, {}, streams);
  rewrite(module, [&](Builder& builder, const Node& node) -> Value* {
    if (node.as<Random>() == nullptr) return nullptr;
    const Dims& shape = node.output()->shape;
    const Expr key = key_of(builder, random, streams.of.at(&node));
    const Expr position =
        Expr(builder, builder.iota(product(shape))).reshape(shape).cast(DType::kUInt32);
    const Expr bits = mixed(mixed(position ^ key.cast(DType::kUInt32)) +
                            shifted_down(key, 32).cast(DType::kUInt32));
    // Every processor converts a signed integer in one instruction.
    return (shifted_down(bits, 1).cast(DType::kInt32).cast(DType::kFloat64) * 0x1p-31).value();
  });
}

}  // namespace ingot::passes
