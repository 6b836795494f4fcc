#include "server/repository/step_graph.h"

#include <algorithm>

namespace ingot::server {
namespace {

std::vector<std::string> users_of(const StepGraph& graph, const std::string& model) {
  std::vector<std::string> users;
  for (const auto& [ensemble, steps] : graph) {
    if (std::ranges::find(steps, model) != steps.end()) users.push_back(ensemble);
  }
  return users;
}

void list_outermost_first(const StepGraph& graph, const std::string& model,
                          std::set<std::string>& seen, std::vector<std::string>& order) {
  for (const std::string& user : users_of(graph, model)) {
    if (!seen.insert(user).second) continue;
    list_outermost_first(graph, user, seen, order);
    order.push_back(user);
  }
}

void add_unshared_steps(const StepGraph& graph, const std::string& model,
                        const std::set<std::string>& kept, std::set<std::string>& taken) {
  const auto found = graph.find(model);
  if (found == graph.end()) return;
  const auto is_taken = [&](const std::string& name) { return taken.contains(name); };
  for (const std::string& step : found->second) {
    if (!kept.contains(step) && std::ranges::all_of(users_of(graph, step), is_taken) &&
        taken.insert(step).second) {
      add_unshared_steps(graph, step, kept, taken);
    }
  }
}

}  // namespace

std::vector<std::string> ensembles_above(const StepGraph& graph, const std::string& model) {
  std::set<std::string> seen = {model};
  std::vector<std::string> order;
  list_outermost_first(graph, model, seen, order);
  std::ranges::reverse(order);
  return order;
}

std::set<std::string> with_unshared_steps(const StepGraph& graph, const std::string& model,
                                          const std::set<std::string>& kept) {
  std::set<std::string> taken = {model};
  add_unshared_steps(graph, model, kept, taken);
  return taken;
}

}  // namespace ingot::server
