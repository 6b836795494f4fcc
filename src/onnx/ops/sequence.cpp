// Operators on sequences of tensors.
#include "onnx/flow/sequence.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "onnx/flow/loop.h"
#include "onnx/flow/steps.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

Sequence sequence_input(Node& node, int index) {
  const Datum x = node.datum(index);
  if (x.as<Sequence>() == nullptr)
    fail(Code::kInvalidArgument, "input {} must be a sequence", index);
  return *x.as<Sequence>();
}

Dim integer_input(Node& node, int index) {
  const Dims elements = node.dims_input(index);
  if (elements.size() != 1) {
    fail(Code::kInvalidArgument, "input {} must be a scalar, but has {} elements", index,
         elements.size());
  }
  return elements.front();
}

/// A position in [0, `last`], where one that is negative counts from the sequence's end.
Dim checked_position(Node& node, const Dim& given, const Dim& length, const Dim& last) {
  for (const auto& condition : {graph::at_most(-length, given), graph::at_most(given, last)}) {
    node.builder().require({condition}, "position %d is outside a sequence of %d elements",
                           {given, length});
  }
  // With no valid position at all, the two checks might each hold for some call.
  node.builder().require({graph::at_most(0, last)}, "the sequence is empty");
  return given + length * min(max(-given, 0), 1);
}

Outputs empty(Node& node) {
  return Sequence(Sequence::List(), node.dtype("dtype").value_or(DType::kFloat32)).datum();
}

Outputs construct(Node& node) {
  if (node.input_count() == 0) fail(Code::kInvalidArgument, "input 0 is missing");
  return Sequence(values_of(node.inputs())).datum();
}

Outputs length(Node& node) {
  return node.wrap(node.builder().dim(sequence_input(node, 0).length()));
}

Outputs at(Node& node) {
  const Sequence all = sequence_input(node, 0);
  return all.at(node.builder(),
                checked_position(node, integer_input(node, 1), all.length(), all.length() - 1));
}

Outputs insert(Node& node) {
  const Sequence all = sequence_input(node, 0);
  const Sequence added(Sequence::List{node.input(1).value()});
  const Dim end = all.length();
  const Dim place =
      node.optional_input(2) ? checked_position(node, integer_input(node, 2), end, end) : end;
  graph::Builder& builder = node.builder();
  return Sequence::chain(builder,
                         {all.part(builder, 0, place), added, all.part(builder, place, end)})
      .datum();
}

Outputs erase(Node& node) {
  const Sequence all = sequence_input(node, 0);
  const Dim end = all.length();
  const Dim place =
      checked_position(node, node.optional_input(1) ? integer_input(node, 1) : -1, end, end - 1);
  graph::Builder& builder = node.builder();
  return Sequence::chain(builder, {all.part(builder, 0, place), all.part(builder, place + 1, end)})
      .datum();
}

Outputs concat_from_sequence(Node& node) {
  return sequence_input(node, 0).concatenated(node.builder(), node.required<std::int64_t>("axis"),
                                              node.flag("new_axis"));
}

void require_total(Expr x, int axis, const Dim& total) {
  x.builder().require({graph::equal(total, x.extent(axis))},
                      "the parts add up to %d, but the axis has size %d", {total, x.extent(axis)});
}

/// Views, one for each size.
Sequence split_into_list(Expr x, int axis, const Dims& sizes) {
  Dim total = 0;
  for (const Dim& size : sizes) total = total + size;
  require_total(x, axis, total);
  Sequence::List parts;
  parts.reserve(sizes.size());
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(x.slice(axis, start, size).value());
    start = start + size;
  }
  return Sequence(std::move(parts), x.dtype());
}

Sequence split_equally(Expr x, int axis, const Dim& count, const Dim& size) {
  require_total(x, axis, count * size);
  Dims shape = x.shape();
  shape[axis] = size;
  shape.insert(shape.begin() + axis, count);
  return Sequence::unstacked(move_axis(x.reshape(shape), axis, 0));
}

/// `sizes` is an int64 vector of any length, and `widest` is at least its largest element.
Sequence split_into_stack(Expr x, int axis, Expr sizes, const Dim& widest) {
  graph::Builder& builder = x.builder();
  const Expr starts = Expr(builder, builder.scan(Fn::kAdd, sizes.value(), 0)) - sizes;
  const Expr places = starts.placed_at(0, 2) + Expr(builder, builder.iota(widest));
  Stack stack{move_axis(x.take(axis, min(places, x.extent(axis) - 1)), axis, 0).value(),
              Values(x.rank())};
  stack.extents[axis] = sizes.value();
  return Sequence(std::move(stack));
}

Sequence split_by_sizes(Node& node, Expr x, int axis) {
  const Expr given = node.input(1);
  if (given.size().constant() && given.size().offset() <= graph::kSmallTensor) {
    return split_into_list(x, axis, node.extents_input(1));
  }
  // PyTorch's repeat_interleave splits by a vector of ones, and needs to know the parts' shape.
  if (const auto size = graph::known_splat_scalar(given.value());
      size && is_integer(size->dtype) && size->integer > 0) {
    return split_equally(x, axis, given.size(), size->integer);
  }
  const Expr sizes = checked_lengths(given, x.extent(axis));
  require_total(x, axis, node.read_extent(sizes.sum({0})));
  return split_into_stack(x, axis, sizes, node.read_extent(max(sizes.reduce(Fn::kMax, {0}), 0)));
}

/// Parts of one size, of which the last may fall short.
Sequence split_evenly(Node& node, Expr x, int axis, Dim size) {
  node.builder().require({graph::at_most(1, size)}, "the parts' size must be positive, but is %d",
                         {size});
  size = max(min(size, INGOT_MAX_EXTENT), 1);
  const Dim& extent = x.extent(axis);
  if (const auto count = exact_div(extent, size)) {
    return split_equally(x, axis, *count, size);
  }
  const Dim count = node.builder().checked_extent(ceil_div(extent, size));
  if (count.constant() && count.offset() <= graph::kSmallTensor) {
    Dims sizes(count.offset(), size);
    if (!sizes.empty()) sizes.back() = extent - size * (count - 1);
    return split_into_list(x, axis, sizes);
  }
  return split_into_stack(x, axis, min(extent - node.iota(count) * size, size), min(size, extent));
}

Outputs split_to_sequence(Node& node) {
  const Expr x = node.input(0);
  const int axis = node.axis(x.rank(), 0);
  const bool keeps_axis = node.flag("keepdims", true);
  if (!node.optional_input(1)) {
    return (keeps_axis ? split_evenly(node, x, axis, 1)
                       : Sequence::unstacked(move_axis(x, axis, 0)))
        .datum();
  }
  return (node.ranked_input(1, 0, 1).rank() == 0
              ? split_evenly(node, x, axis, integer_input(node, 1))
              : split_by_sizes(node, x, axis))
      .datum();
}

/// Runs the body of SequenceMap on one position, and appends its results to `outputs`.
Data map_position(const Node& node, const GraphDef& body, graph::Builder& into, Data arguments,
                  const Dim& position, Data outputs) {
  for (Datum& argument : arguments) {
    if (const auto* sequence = argument.as<Sequence>()) argument = sequence->at(into, position);
  }
  const Data results = node.expand(body, into, arguments);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (results[i].object != nullptr) {
      fail(Code::kUnsupported, "a sequence cannot hold {}", results[i].object->describe());
    }
    const Sequence added(Sequence::List{results[i].value});
    outputs[i] = Sequence::chain(into, {*outputs[i].as<Sequence>(), added}).datum();
  }
  return outputs;
}

Outputs map(Node& node) {
  const auto body = node.required<Subgraph>("body");
  Dim count = sequence_input(node, 0).length();
  bool has_list = false;
  Data inputs;
  inputs.reserve(node.input_count());
  for (int i = 0; i < node.input_count(); ++i) {
    const auto* sequence = inputs.emplace_back(node.datum(i)).as<Sequence>();
    if (sequence == nullptr) continue;
    node.builder().require({graph::equal(sequence->length(), count)},
                           "the sequences must have one length, but have %d and %d elements",
                           {count, sequence->length()});
    if (sequence->list() == nullptr) continue;
    count = sequence->length();
    has_list = true;
  }
  Data outputs(body->outputs.size(), Sequence(Sequence::List()).datum());
  // The elements of a list keep their own shapes and ranks.
  if (has_list) {
    for (std::int64_t i = 0; i < count.offset(); ++i) {
      outputs = map_position(node, *body, node.builder(), inputs, i, outputs);
    }
    return outputs;
  }
  const Expr always = node.scalar(DType::kBool, 1);
  const auto step = [&](Expr iteration, const Data& so_far) {
    const Dim position = iteration.builder().read_dims(iteration.value()).front();
    return joined({always},
                  map_position(node, *body, iteration.builder(), inputs, position, so_far));
  };
  std::vector<Carried> carried;
  carried.reserve(outputs.size());
  for (const Datum& start : outputs) carried.push_back({start, Carried::Use::kAppends});
  return carry_through_loop(node.wrap(node.builder().dim(count)), always, carried, step);
}

constexpr std::string_view kOneRank =
    "Where the length or the position is known only at run time, the elements must have one rank.";

constexpr auto kOperators = std::to_array<Operator>({
    {"ConcatFromSequence", concat_from_sequence},
    {"SequenceAt", at, kOneRank},
    {"SequenceConstruct", construct,
     "A model cannot take or return a sequence, and a sequence cannot hold strings."},
    {"SequenceEmpty", empty},
    {"SequenceErase", erase, kOneRank},
    {"SequenceInsert", insert,
     "Where the length or the position is known only at run time, the elements must have one "
     "rank, and each takes the room of the largest. A `Loop` copies the sequence in every "
     "iteration, unless it only appends tensors of one shape."},
    {"SequenceLength", length},
    {"SequenceMap", map},
    {"SplitToSequence", split_to_sequence},
});

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace ingot::onnx
