#include "compiler/operator_list.h"

#include <fmt/format.h>

#include <map>
#include <set>

#include "onnx/registry.h"

namespace ingot::compiler {
namespace {

constexpr std::string_view kIntroduction =
    "# Operators\n\n"
    "<!-- Generated: python/ingot/bin/ingot-compile --operators > docs/operators.md -->\n\n"
    "These compile to native code. [onnx.md](onnx.md) has the rules that hold for them all.\n";

using Names = std::set<std::string_view>;

std::string quoted(const Names& names) { return fmt::format("`{}`", fmt::join(names, "` `")); }

std::string section(std::string_view domain) {
  std::string rows;
  std::size_t count = 0;
  std::map<std::string_view, Names> by_limit;
  for (const onnx::Family& family : onnx::families()) {
    if (family.domain != domain) continue;
    Names names;
    for (const onnx::Operator& op : family.operators()) {
      names.insert(op.name);
      if (!op.limits.empty()) by_limit[op.limits].insert(op.name);
    }
    count += names.size();
    rows += fmt::format("| {} | {} |\n", family.title, quoted(names));
  }

  const auto [oldest, newest] = onnx::supported_opsets(domain).value();
  std::string text =
      fmt::format("\n## {}\n\n{} operator{}, in {}.\n\n| family | operators |\n|---|---|\n{}",
                  domain.empty() ? "ai.onnx" : domain, count, count == 1 ? "" : "s",
                  oldest == newest ? fmt::format("opset {}", oldest)
                                   : fmt::format("opsets {} to {}", oldest, newest),
                  rows);
  std::map<Names, std::string_view> by_names;
  for (const auto& [limit, names] : by_limit) by_names[names] = limit;
  if (!by_names.empty()) text += "\n| operator | limits and notes |\n|---|---|\n";
  for (const auto& [names, limit] : by_names) {
    text += fmt::format("| {} | {} |\n", quoted(names), limit);
  }
  return text;
}

}  // namespace

std::string list_operators() {
  std::string text(kIntroduction);
  Names listed;
  for (const onnx::Family& family : onnx::families()) {
    if (listed.insert(family.domain).second) text += section(family.domain);
  }
  return text;
}

}  // namespace ingot::compiler
