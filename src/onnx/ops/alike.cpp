#include "onnx/ops/alike.h"

#include <map>

#include "core/fail.h"
#include "onnx/strings.h"

namespace ingot::onnx {
namespace {

std::string describe(const Datum& x) {
  return x.object != nullptr ? x.object->describe() : "a tensor of numbers";
}

Alike in_one_vocabulary(Node& node, const Data& inputs, bool zero_is_empty) {
  std::vector<std::string> words;
  std::map<std::string_view, std::int64_t> codes;
  const auto code_of = [&](std::string_view word) {
    const auto [entry, is_new] = codes.emplace(word, std::ssize(words));
    if (is_new) words.emplace_back(word);
    return entry->second;
  };
  if (zero_is_empty) code_of("");
  Alike alike;
  for (const Datum& x : inputs) {
    Integers translation;
    for (const std::string& word : x.as<Vocabulary>()->words) translation.push_back(code_of(word));
    alike.tensors.push_back(node.vector(translation).take(0, node.wrap(x.value)));
  }
  alike.meaning = std::make_shared<Vocabulary>(std::move(words));
  return alike;
}

}  // namespace

Alike alike_inputs(Node& node, const std::vector<int>& indices, bool zero_is_empty) {
  Data inputs;
  Alike alike;
  for (const int index : indices) {
    const Datum& x = inputs.emplace_back(node.datum(index));
    // Node::input explains what is not a tensor.
    alike.tensors.push_back(x.value != nullptr ? node.wrap(x.value) : node.input(index));
    if (describe(x) != describe(inputs.front())) {
      fail(Code::kInvalidArgument, "input {} is {}, but input {} is {}", indices.front(),
           describe(inputs.front()), index, describe(x));
    }
  }
  if (inputs.front().as<Vocabulary>() != nullptr) {
    return in_one_vocabulary(node, inputs, zero_is_empty);
  }
  alike.meaning = inputs.front().object;
  return alike;
}

}  // namespace ingot::onnx
