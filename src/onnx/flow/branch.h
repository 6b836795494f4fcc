// A choice between two branches, which give data of any kind.
//
// Exporters write branches that are never taken at the shapes for which they make no sense. So a
// branch whose shapes do not fit fails only the calls that take it.
#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "ingot/error.h"
#include "onnx/datum.h"
#include "onnx/flow/region.h"

namespace ingot::onnx {

/// A mistake in the model that no shapes could mend, and that is an error even in a branch.
class Malformed : public Error {
 public:
  explicit Malformed(const std::string& message) : Error(Code::kInvalidArgument, message) {}
};

/// Two branches that are built but not yet part of a graph: first the one for a true condition.
struct Fork {
  Fork(graph::Value* decider, graph::Symbols& symbols)
      : condition(decider), regions{Region(symbols), Region(symbols)} {}

  /// Runs `build`, which adds to one side. If it fails for its shapes, the other side goes into
  /// `builder` behind a check of the condition, the fork is spent, and this gives false.
  bool extend(int side, graph::Builder& builder, const std::function<void()>& build);

  [[nodiscard]] bool ranks_agree(const graph::Symbols& symbols) const;
  /// Moves both sides into an If, and gives its outputs.
  Data join(graph::Builder& builder);

  graph::Value* condition;  ///< A bool scalar.
  std::array<Region, 2> regions;
  std::array<Data, 2> results;  ///< One that is not needed is absent on both sides.
};

/// Thrown for a fork whose results are the node's outputs, but differ in rank. The expander catches
/// it, and carries both sides on through the following nodes until one fails or they agree.
class RanksDiffer : public Error {
 public:
  RanksDiffer(const std::string& message, std::shared_ptr<Fork> open)
      : Error(Code::kUnsupported, message), fork(std::move(open)) {}

  std::shared_ptr<Fork> fork;
};

/// Builds one of the two sides with the builder that it is given.
using BuildSide = std::function<Data(int side, graph::Builder&)>;
/// If `condition` is known, only that side is built, in line.
Data choose(Expr condition, const BuildSide& build);

/// Fails the call unless the bool scalar is `expected`. `message` is plain text.
void require_flag(Expr flag, bool expected, std::string_view message);

}  // namespace ingot::onnx
