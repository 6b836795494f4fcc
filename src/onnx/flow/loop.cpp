#include "onnx/flow/loop.h"

#include <utility>

#include "core/fail.h"
#include "onnx/flow/form.h"
#include "onnx/flow/region.h"
#include "onnx/flow/sequence.h"

namespace ingot::onnx {
namespace {

using graph::Builder;
using graph::Value;
using Use = Carried::Use;
using Values = std::vector<Value*>;

/// Starts from the narrowest forms, and builds the loop anew whenever the body outgrows one.
class LoopAttempts {
 public:
  LoopAttempts(std::vector<Carried> carried, const LoopBody& body, const graph::Symbols& symbols)
      : carried_(std::move(carried)), body_(&body) {
    forms_.reserve(carried_.size());
    for (Carried& each : carried_) {
      if (each.use == Use::kAppends && each.start.as<Sequence>() == nullptr)
        each.use = Use::kReplaces;
      forms_.emplace_back(each.start, symbols);
    }
  }

  /// Nothing if what was built must be thrown away.
  std::optional<Data> attempt(Builder& builder, Value* limit, Value* condition) {
    outgrown_ = false;
    Values starts;
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      if (carried_[i].use == Use::kReplaces) forms_[i].spell(builder, carried_[i].start, starts);
    }
    const Values outputs = builder.loop(limit, condition, starts, [&](Builder& into, auto given) {
      return build_body(into, given);
    });
    if (outgrown_) return {};

    std::span<Value* const> rest = outputs;
    Data data = read_carried(builder, rest);
    data.resize(collected_.size());
    for (std::size_t i = 0; i < collected_.size(); ++i) {
      if (collected_[i].is_absent()) continue;
      const Expr rows(builder, rest.front());
      rest = rest.subspan(1);
      if (i >= carried_.size()) {
        data[i] = {rows.value(), collected_[i].object};
      } else if (rows.extents(1, rows.rank()) == collected_[i].value->shape) {
        const Sequence& start = *carried_[i].start.as<Sequence>();
        data[i] = Sequence::chain(builder, {start, Sequence::unstacked(rows)}).datum();
      } else {
        carry_after_all(i);
      }
    }
    return outgrown_ ? std::nullopt : std::optional(std::move(data));
  }

 private:
  void carry_after_all(std::size_t index) {
    carried_[index].use = Use::kReplaces;
    outgrown_ = true;
  }

  Data read_carried(Builder& builder, std::span<Value* const>& values) const {
    Data data;
    data.reserve(carried_.size());
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const auto& [start, use] = carried_[i];
      if (use == Use::kReplaces) {
        data.push_back(forms_[i].read(builder, values));
      } else {
        data.push_back(use == Use::kKeeps ? start : Sequence(Sequence::List()).datum());
      }
    }
    return data;
  }

  Values build_body(Builder& into, std::span<Value* const> parameters) {
    std::span<Value* const> rest = parameters.subspan(1);
    const Data results = (*body_)({into, parameters[0]}, read_carried(into, rest));
    if (results[0].object != nullptr) {
      fail(Code::kInvalidArgument, "the condition is {}", results[0].object->describe());
    }
    Values values = {results[0].value};
    collected_.assign(results.begin() + 1, results.end());
    for (std::size_t i = 0; i < carried_.size(); ++i) {
      const Datum next = std::exchange(collected_[i], {});
      const auto& [start, use] = carried_[i];
      if (use == Use::kReplaces) {
        outgrown_ |= forms_[i].join({next, into.symbols()});
        if (!outgrown_) forms_[i].spell(into, next, values);
      } else if (use == Use::kKeeps) {
        if (next.value != start.value || next.object != start.object) carry_after_all(i);
      } else if (const auto* added = next.as<Sequence>();
                 added != nullptr && added->list() != nullptr && added->length() == 1) {
        collected_[i] = added->list()->front();
      } else {
        carry_after_all(i);
      }
    }
    if (outgrown_) return joined({values[0]}, Values(parameters.begin() + 1, parameters.end()));
    for (const Datum& each : collected_) {
      if (each.is_absent()) continue;
      if (each.value == nullptr) {
        fail(Code::kInvalidArgument, "only tensors can be collected, but the body gives {}",
             each.object->describe());
      }
      values.push_back(each.value);
    }
    return values;
  }

  std::vector<Carried> carried_;
  const LoopBody* body_;
  std::vector<Form> forms_;
  /// For each output, what the body that was built last adds to it; absent if it is carried.
  Data collected_;
  bool outgrown_ = false;
};

}  // namespace

Data carry_through_loop(Expr limit, Expr condition, std::vector<Carried> carried,
                        const LoopBody& body) {
  // Only the vocabulary of a tensor of strings can grow without end.
  constexpr int kMaxAttempts = 32;
  Builder& builder = limit.builder();
  LoopAttempts loop(std::move(carried), body, builder.symbols());
  for (int count = 0; count < kMaxAttempts; ++count) {
    Region region(builder.symbols());
    if (auto outputs = loop.attempt(region.builder(), limit.value(), condition.value())) {
      region.move_into(builder);
      return std::move(*outputs);
    }
  }
  fail(Code::kUnsupported, "the types of the carried values keep changing");
}

}  // namespace ingot::onnx
