#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

namespace ingot::server {

/// The models that each ensemble's steps name.
using StepGraph = std::map<std::string, std::vector<std::string>>;

/// The ensembles that use `model`, directly or not. Each comes after those of them that it uses.
std::vector<std::string> ensembles_above(const StepGraph& graph, const std::string& model);

/// `model` and whatever is below it that no other ensemble uses and that is not `kept`.
std::set<std::string> with_unshared_steps(const StepGraph& graph, const std::string& model,
                                          const std::set<std::string>& kept);

}  // namespace ingot::server
