#include "onnx/flow/form.h"

#include <algorithm>
#include <map>
#include <utility>

#include "core/fail.h"
#include "onnx/flow/optional.h"
#include "onnx/flow/sequence.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

using graph::Builder;
using graph::Value;
using Outline = std::vector<std::optional<Dim>>;

Outline outline_of(std::span<const Dim> shape, const graph::Symbols& symbols) {
  Outline outline(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::set<std::string> names;
    shape[axis].collect_symbols(names);
    if (std::ranges::all_of(names, [&](const auto& name) { return symbols.is_named(name); })) {
      outline[axis] = shape[axis];
    }
  }
  return outline;
}

void keep_common(Outline& outline, const Outline& other) {
  for (std::size_t axis = 0; axis < outline.size(); ++axis) {
    if (outline[axis] != other[axis]) outline[axis].reset();
  }
}

Datum content_of(const Datum& datum) {
  return datum.as<Optional>() != nullptr ? datum.as<Optional>()->content : datum;
}

const Vocabulary* vocabulary(const std::shared_ptr<const Object>& meaning) {
  return dynamic_cast<const Vocabulary*>(meaning.get());
}

/// The codes that stand for the same strings in `to`, which has all the words of `from`.
Value* recoded(Expr codes, const Vocabulary& from, const Vocabulary& to) {
  if (from.words == to.words) return codes.value();
  std::map<std::string_view, std::int64_t> places;
  for (std::int64_t i = 0; i < std::ssize(to.words); ++i) places.emplace(to.words[i], i);
  const Tensor table(DType::kInt64, {std::ssize(from.words)});
  std::ranges::transform(from.words, table.elements<std::int64_t>().begin(),
                         [&](const std::string& word) { return places.at(word); });
  return Expr(codes.builder(), codes.builder().constant(table)).take(0, codes).value();
}

}  // namespace

Form::Form(const Datum& datum, const graph::Symbols& symbols)
    : optional_(datum.as<Optional>() != nullptr) {
  const Datum content = content_of(datum);
  if (const auto* sequence = content.as<Sequence>()) {
    dtype_ = sequence->dtype();
    if (const Sequence::List* list = sequence->list()) {
      kind_ = Kind::kList;
      outlines_.reserve(list->size());
      for (const Value* element : *list) outlines_.push_back(outline_of(element->shape, symbols));
      return;
    }
    kind_ = Kind::kStack;
    const Stack& stack = *sequence->stacked();
    outlines_ = {outline_of(std::span(stack.rows->shape).subspan(1), symbols)};
    for (std::size_t axis = 0; axis < stack.extents.size(); ++axis) {
      if (stack.extents[axis] != nullptr) outlines_[0][axis].reset();
    }
  } else if (content.value != nullptr) {
    kind_ = Kind::kTensor;
    dtype_ = content.value->dtype;
    outlines_ = {outline_of(content.value->shape, symbols)};
    meaning_ = content.object;
  } else if (content.object != nullptr) {
    fail(Code::kUnsupported, "{} cannot pass through a subgraph", content.object->describe());
  }
}

bool Form::needs_stack(const Form& other) const {
  return kind_ == Kind::kStack || other.kind_ == Kind::kStack ||
         outlines_.size() != other.outlines_.size();
}

bool Form::ranks_agree(const Form& other) const {
  if (kind_ == Kind::kNothing || other.kind_ == Kind::kNothing) return true;
  if (!needs_stack(other)) {
    return std::ranges::equal(outlines_, other.outlines_, {}, &Outline::size, &Outline::size);
  }
  const std::vector<Outline> all = joined(outlines_, other.outlines_);
  return std::ranges::count(all, all.front().size(), &Outline::size) == all.size();
}

bool Form::join(const Form& other) {
  const bool became_optional = other.optional_ && !optional_;
  optional_ |= other.optional_;
  if (other.kind_ == Kind::kNothing) return became_optional;
  if (kind_ == Kind::kNothing) {
    *this = other;
    optional_ = true;
    return true;
  }
  if ((kind_ == Kind::kTensor) != (other.kind_ == Kind::kTensor)) {
    fail(Code::kInvalidArgument, "a value is now a tensor and now a sequence");
  }
  if (dtype_ && other.dtype_ && dtype_ != other.dtype_) {
    fail(Code::kInvalidArgument, "a value must keep its dtype, but is now {} and now {}",
         name_of(*dtype_), name_of(*other.dtype_));
  }
  if (!ranks_agree(other)) {
    fail(Code::kUnsupported, "the rank of a value must not depend on the branch or the iteration");
  }
  if (!dtype_) dtype_ = other.dtype_;
  if (!needs_stack(other)) {
    for (std::size_t i = 0; i < outlines_.size(); ++i)
      keep_common(outlines_[i], other.outlines_[i]);
    return join_meaning(other) || became_optional;
  }
  const std::vector<Outline> all = joined(outlines_, other.outlines_);
  Outline common = all.front();
  for (const Outline& each : all) keep_common(common, each);
  const bool changed = kind_ != Kind::kStack || common != outlines_.front();
  kind_ = Kind::kStack;
  outlines_ = {common};
  return changed || became_optional;
}

bool Form::join_meaning(const Form& other) {
  if (meaning_ == other.meaning_) return false;
  if (vocabulary(meaning_) != nullptr && vocabulary(other.meaning_) != nullptr) {
    std::vector<std::string> words = vocabulary(meaning_)->words;
    std::set<std::string> known(words.begin(), words.end());
    for (const std::string& word : vocabulary(other.meaning_)->words) {
      if (known.insert(word).second) words.push_back(word);
    }
    if (words.size() == vocabulary(meaning_)->words.size()) return false;
    meaning_ = std::make_shared<Vocabulary>(std::move(words));
    return true;
  }
  const auto describe = [](const std::shared_ptr<const Object>& meaning) {
    return meaning != nullptr ? meaning->describe() : "a tensor of numbers";
  };
  fail(Code::kUnsupported, "a value is now {} and now {}, whose codes differ", describe(meaning_),
       describe(other.meaning_));
}

Value* Form::zeros(Builder& builder, Dims shape, const Outline& rest) const {
  for (const std::optional<Dim>& extent : rest) shape.push_back(extent.value_or(0));
  return builder.broadcast(builder.scalar(dtype_.value(), 0), shape);
}

void Form::spell(Builder& builder, const Datum& datum, std::vector<Value*>& out) const {
  if (kind_ == Kind::kNothing) return;
  if (optional_) {
    const auto* optional = datum.as<Optional>();
    const bool is_known = optional == nullptr || optional->present == nullptr;
    out.push_back(is_known ? builder.scalar(DType::kBool, optional == nullptr ? 1 : 0)
                           : optional->present);
  }
  spell_content(builder, content_of(datum), out);
}

void Form::spell_content(Builder& builder, const Datum& content, std::vector<Value*>& out) const {
  if (kind_ == Kind::kStack) {
    spell_stack(builder, content, out);
  } else if (content.is_absent()) {
    for (const Outline& outline : outlines_) out.push_back(zeros(builder, {}, outline));
  } else if (kind_ == Kind::kList) {
    out = joined(std::move(out), *content.as<Sequence>()->list());
  } else if (const auto* words = content.as<Vocabulary>()) {
    out.push_back(recoded({builder, content.value}, *words, *vocabulary(meaning_)));
  } else {
    out.push_back(content.value);
  }
}

void Form::spell_stack(Builder& builder, const Datum& content, std::vector<Value*>& out) const {
  const Outline& outline = outlines_.front();
  const auto* sequence = content.as<Sequence>();
  const Stack stack =
      sequence != nullptr && sequence->length() != 0
          ? sequence->stack(builder)
          : Stack{zeros(builder, {0}, outline), std::vector<Value*>(outline.size())};
  out.push_back(stack.rows);
  for (int axis = 0; axis < std::ssize(outline); ++axis) {
    if (!outline[axis]) out.push_back(element_extents(builder, stack, axis).value());
  }
}

Datum Form::read(Builder& builder, std::span<Value* const>& values) const {
  if (kind_ == Kind::kNothing) return Optional::none();
  const auto next = [&] { return std::exchange(values, values.subspan(1)).front(); };
  Optional result;
  if (optional_) result.present = next();
  if (kind_ == Kind::kTensor) {
    result.content = {next(), meaning_};
  } else if (kind_ == Kind::kList) {
    Sequence::List list(outlines_.size());
    std::ranges::generate(list, next);
    result.content = Sequence(std::move(list), dtype_).datum();
  } else {
    Stack stack{next(), {}};
    for (const std::optional<Dim>& extent : outlines_.front()) {
      stack.extents.push_back(extent ? nullptr
                                     : builder.expect_shape(next(), {stack.rows->shape[0]}));
    }
    result.content = Sequence(std::move(stack)).datum();
  }
  return optional_ ? Datum(nullptr, std::make_shared<Optional>(result)) : result.content;
}

}  // namespace ingot::onnx
