#include "codegen/kernels/body.h"

#include "codegen/functions.h"
#include "codegen/vector_math.h"

namespace ingot::codegen {
namespace {

using graph::Term;

Expr lane_offsets(Task& task, const Dim& stride, const Lanes& lanes) {
  return stride == 0 ? Expr(0) : ramp(DType::kInt64, lanes.count) * task(stride);
}

Expr where_active(Expr condition, const Lanes& lanes) {
  return lanes.mask && condition.lanes() > 1 ? condition & *lanes.mask : condition;
}

Expr load_term(Task& task, const Term& term, const Exprs& indices, const Span& span) {
  const graph::Access& access = term.operand.access;
  const Ptr first = task.input(term.operand.buffer) + offset_of(task, access, span.position);
  Expr moved = 0;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const graph::Lookup& lookup = term.lookups[i];
    moved = moved +
            checked_index(task, indices[i], lookup, span.lanes, term.source) * task(lookup.stride);
  }
  const Dim stride = span.lane_stride(access);
  if (moved.lanes() == 1) return load_strided(task, first + moved, stride, span.lanes);
  return first.gather(moved + lane_offsets(task, stride, span.lanes), span.lanes);
}

}  // namespace

Dim Span::lane_stride(const graph::Access& access) const {
  return lanes.count == 1 ? 0 : access.strides[axis.value_or(position.size() - 1)];
}

Expr offset_of(Task& task, const graph::Access& access, const Exprs& position) {
  Expr offset = task(access.offset);
  for (std::size_t axis = 0; axis < position.size(); ++axis) {
    if (access.strides[axis] != 0) offset = offset + position[axis] * task(access.strides[axis]);
  }
  return offset;
}

Expr load_strided(Task& task, Ptr first, const Dim& stride, const Lanes& lanes) {
  if (stride == 0 || lanes.count == 1) return first.load();
  if (stride == 1) return first.load(lanes);
  if (stride.bounds().min < 0 || stride.bounds().max > 1) {
    return first.gather(lane_offsets(task, stride, lanes), lanes);
  }
  // A free axis that is broadcast if it turns out to be 1.
  const Var value(splat(first.load(), lanes.count));
  when(task(stride) == 1, [&] { value.set(first.load(lanes)); });
  return value.get();
}

Expr checked_index(Task& task, Expr index, const graph::Lookup& lookup, const Lanes& lanes,
                   const std::string& source) {
  const Expr extent = task(lookup.extent);
  const Expr outside = where_active((index < -extent) | (index >= extent), lanes);
  task.host().fail_if(
      any(outside),
      graph::escape_message(source) + ": the index %d is out of range for an axis of size %d", [&] {
        Expr culprit = lane(index, 0);
        for (int each = index.lanes(); each-- > 0;) {
          culprit = select(lane(outside, each), lane(index, each), culprit);
        }
        return Exprs{culprit, extent};
      });
  return select(index < 0, index + extent, index);
}

Expr evaluate(Task& task, const graph::Body& body, const Span& span,
              const std::optional<Expr>& anchor) {
  Exprs values;
  for (const Term& term : body.terms) {
    Exprs arguments;
    for (const int argument : term.arguments) arguments.push_back(values[argument]);
    switch (term.kind) {
      case Term::Kind::kLiteral:
        values.emplace_back(term.literal);
        break;
      case Term::Kind::kPosition:
        values.push_back(offset_of(task, term.operand.access, span.position) +
                         lane_offsets(task, span.lane_stride(term.operand.access), span.lanes));
        break;
      case Term::Kind::kLoad:
        values.push_back(load_term(task, term, arguments, span));
        break;
      case Term::Kind::kApply:
        if (!term.source.empty()) {
          task.host().fail_if(any(where_active(arguments.back() == 0, span.lanes)),
                              graph::escape_message(term.source) + ": integer division by zero");
        }
        values.push_back(apply(task.host(), term.fn, term.dtype, arguments));
        break;
      case Term::Kind::kGelu:
        values.push_back(gelu(arguments.front()));
        break;
      case Term::Kind::kAnchor:
        values.push_back(anchor.value());
        break;
    }
  }
  return values.back();
}

void finish(Task& task, const graph::Stage& stage, const Span& span,
            const std::optional<Expr>& anchor) {
  const Expr value = evaluate(task, stage.body, span, anchor);
  const Ptr first = task.output() + offset_of(task, stage.store, span.position);
  const Dim stride = span.lane_stride(stage.store);
  if (stride == 1 || span.lanes.count == 1) {
    first.store(value, span.lanes);
  } else {
    first.scatter(lane_offsets(task, stride, span.lanes), value, span.lanes);
  }
}

void prefetch_finish(Task& task, const graph::Stage& stage, const Exprs& position,
                     std::size_t row_axis) {
  (task.output() + offset_of(task, stage.store, position)).prefetch_to_level1();
  for (const Term& term : stage.body.terms) {
    if (term.kind != Term::Kind::kLoad || !term.lookups.empty()) continue;
    const graph::Access& access = term.operand.access;
    if (access.strides[row_axis] == 0 || access.strides.back() == 0) continue;
    (task.input(term.operand.buffer) + offset_of(task, access, position)).prefetch_to_level1();
  }
}

}  // namespace ingot::codegen
