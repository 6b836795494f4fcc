#include "onnx/flow/branch.h"

#include "core/fail.h"
#include "onnx/flow/form.h"

namespace ingot::onnx {
namespace {

/// The message, if `build` fails for a cause that other shapes might not have.
std::optional<std::string> shape_failure(const std::function<void()>& build) {
  try {
    build();
  } catch (const Malformed&) {
    throw;
  } catch (const Error& error) {
    if (error.code() != Code::kInvalidArgument) throw;
    return error.what();
  }
  return {};
}

}  // namespace

bool Fork::extend(int side, graph::Builder& builder, const std::function<void()>& build) {
  const std::optional<std::string> failure = shape_failure(build);
  if (!failure) return true;
  require_flag({builder, condition}, side == 1,
               fmt::format("the call takes the {} branch, which does not fit its shapes: {}",
                           side == 0 ? "'then'" : "'else'", *failure));
  regions.at(1 - side).move_into(builder);
  return false;
}

bool Fork::ranks_agree(const graph::Symbols& symbols) const {
  for (std::size_t i = 0; i < results[0].size(); ++i) {
    if (!Form(results[0][i], symbols).ranks_agree(Form(results[1][i], symbols))) return false;
  }
  return true;
}

Data Fork::join(graph::Builder& builder) {
  std::vector<Form> forms;
  forms.reserve(results[0].size());
  for (std::size_t i = 0; i < results[0].size(); ++i) {
    forms.emplace_back(results[0][i], builder.symbols()).join({results[1][i], builder.symbols()});
  }
  const auto side = [&](int index) {
    return [&, index](graph::Builder& into) {
      regions.at(index).move_into(into);
      std::vector<graph::Value*> values;
      for (std::size_t i = 0; i < forms.size(); ++i)
        forms[i].spell(into, results[index][i], values);
      return values;
    };
  };
  const std::vector<graph::Value*> values = builder.branch(condition, side(0), side(1));
  std::span<graph::Value* const> rest = values;
  Data outputs(forms.size());
  for (std::size_t i = 0; i < forms.size(); ++i) {
    if (!results[0][i].is_absent()) outputs[i] = forms[i].read(builder, rest);
  }
  return outputs;
}

Data choose(Expr condition, const BuildSide& build) {
  graph::Builder& builder = condition.builder();
  if (condition.dtype() != DType::kBool) {
    fail(Code::kInvalidArgument, "a condition must be bool, but is {}", name_of(condition.dtype()));
  }
  condition = condition.scalar();
  if (const auto known = graph::known_splat(condition.value())) {
    return build(*known != 0 ? 0 : 1, builder);
  }
  auto fork = std::make_shared<Fork>(condition.value(), builder.symbols());
  std::array<Data, 2>& results = fork->results;
  const auto extend = [&](int side) {
    return fork->extend(side, builder,
                        [&] { results.at(side) = build(side, fork->regions.at(side).builder()); });
  };
  if (!extend(0)) return build(1, builder);
  if (!extend(1)) return results[0];
  if (results[0].size() != results[1].size()) {
    throw Malformed(fmt::format("one branch gives {} values and the other {}", results[0].size(),
                                results[1].size()));
  }
  if (fork->ranks_agree(builder.symbols())) return fork->join(builder);
  throw RanksDiffer(
      "the branches give results of different ranks, and nothing that follows rules one of them "
      "out. Fix the free dimension or the input that the condition depends on",
      fork);
}

void require_flag(Expr flag, bool expected, std::string_view message) {
  const Dim value = flag.builder().read_dims(flag.value()).front();
  flag.builder().require({graph::equal(value, expected ? 1 : 0)}, graph::escape_message(message));
}

}  // namespace ingot::onnx
