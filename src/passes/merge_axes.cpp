#include <algorithm>

#include "graph/kernel.h"
#include "passes/kernel_edits.h"
#include "passes/passes.h"

namespace ingot::passes {
namespace {

using namespace graph;

// Accesses over a shape whose axes from `first` on are `extents`.
struct Loops {
  Dims& extents;
  std::size_t first;
  std::vector<Access*> accesses;

  Loops& add(Body& body) {
    for (Term& term : body.terms) {
      if (term.has_access()) accesses.push_back(&term.operand.access);
    }
    return *this;
  }

  // Leaves the axes before `begin` alone.
  void merge(std::size_t begin = 0) {
    for (std::size_t axis = extents.size(); axis-- > begin;) {
      if (extents[axis] == 1) remove(axis);
    }
    for (std::size_t inner = extents.size(); inner-- > begin + 1;) {
      const bool even = std::ranges::all_of(accesses, [&](const Access* access) {
        return access->strides[first + inner - 1] ==
               access->strides[first + inner] * extents[inner];
      });
      if (!even) continue;
      extents[inner] = extents[inner] * extents[inner - 1];
      remove(inner - 1);
    }
  }

  void remove(std::size_t axis) {
    extents.erase(extents.begin() + static_cast<std::ptrdiff_t>(axis));
    for (Access* access : accesses) {
      access->strides.erase(access->strides.begin() + static_cast<std::ptrdiff_t>(first + axis));
    }
  }
};

void merge(Stage& stage) {
  Loops loops{stage.shape, 0, {&stage.store}};
  loops.add(stage.body);
  if (std::holds_alternative<std::monostate>(stage.anchor)) {
    loops.merge();
  } else if (auto* reduce = std::get_if<ReduceAnchor>(&stage.anchor)) {
    const std::size_t fixed = reduce->partial ? 1 : 0;
    loops.add(reduce->input).merge(fixed);
    Loops{reduce->extents, stage.shape.size(), {}}.add(reduce->input).merge(fixed);
  }
}

}  // namespace

void merge_axes(Module& module) { edit_stages(module.main, merge); }

}  // namespace ingot::passes
