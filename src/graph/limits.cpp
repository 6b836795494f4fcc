#include "graph/limits.h"

#include <utility>

#include "core/fail.h"
#include "graph/fold.h"

namespace ingot::graph {
namespace {

constexpr std::int64_t kLargestTensorTiB = 128;  // The address space of a process.
constexpr std::int64_t kLargestGraphGiB = 1;

thread_local Budget* current_budget = nullptr;

}  // namespace

void check_size(const Type& type) {
  auto bytes = static_cast<double>(size_of(type.dtype));
  for (const Dim& extent : type.shape) bytes *= static_cast<double>(extent.constant().value_or(0));
  if (bytes <= static_cast<double>(kLargestTensorTiB << 40)) return;
  fail(Code::kInvalidArgument, "the tensor {}{} is too large: the limit is {} TiB",
       name_of(type.dtype), to_string(type.shape), kLargestTensorTiB);
}

Budget::Budget(std::int64_t weight_bytes)
    : left_((kLargestGraphGiB << 30) + kMostWeightGrowth * weight_bytes),
      outer_(std::exchange(current_budget, this)) {}

Budget::~Budget() { current_budget = outer_; }

void Budget::charge(const Node& node) {
  if (current_budget == nullptr) return;
  std::size_t bytes = sizeof(Node) + sizeof(Value) + node.inputs.size() * sizeof(void*);
  for (const std::string& source : node.sources) bytes += sizeof(std::string) + source.size();
  if (const auto* constant = node.as<Constant>()) {
    const Tensor& tensor = constant->value;
    if (tensor.element_count() <= kSmallTensor ||
        current_budget->constants_.insert(tensor.data()).second) {
      bytes += tensor.byte_size();
    }
  } else if (const auto* symbolic = node.as<DimValues>()) {
    charge(symbolic->values);
  } else if (const auto* require = node.as<Require>()) {
    bytes += require->message.size();
    charge(require->arguments);
  }
  current_budget->spend(bytes);
}

void Budget::charge(const Dims& dims) {
  if (current_budget == nullptr) return;
  std::size_t bytes = dims.size() * sizeof(Dim);
  for (const Dim& dim : dims) {
    for (const Dim::Term& term : dim.terms()) {
      bytes += sizeof term + std::span(term.factors).size_bytes();
    }
  }
  current_budget->spend(bytes);
}

void Budget::spend(std::size_t bytes) {
  left_ -= static_cast<std::int64_t>(bytes);
  if (left_ >= 0) return;
  fail(Code::kUnsupported,
       "the model expands to too large a graph: the limit is {} GiB, plus {} times its weights",
       kLargestGraphGiB, kMostWeightGrowth);
}

}  // namespace ingot::graph
