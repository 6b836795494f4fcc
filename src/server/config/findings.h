// What the server found out about a model, which it tells clients as parameters of the
// configuration.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "ingot/labels.h"
#include "server/config/config.h"

namespace ingot::server {

/// A client may load a configuration that it was told, with findings about an earlier model.
void clear_findings(Config& config);
bool is_finding(std::string_view parameter);

void note_labels(Config& config, const std::string& output, const Labels& labels);
/// Takes those of the outputs of `config` from a message that has them as note_labels() does.
void copy_labels(const inference::ModelConfig& from, Config& config);
/// As text. Empty if none were noted.
std::vector<std::string> noted_labels(const Config& config, const std::string& output);

/// Equal inputs may give other outputs.
void note_random(Config& config);
bool is_random(const inference::ModelConfig& config);

/// `how` says what runs the model in the compiler's place, and why.
void note_fallback(Config& config, std::string_view how);
bool is_fallback(const inference::ModelConfig& config);

}  // namespace ingot::server
