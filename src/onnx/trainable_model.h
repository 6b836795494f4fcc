#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ingot/compile_options.h"
#include "onnx/model.h"

namespace ingot::onnx {

/// A model that is read once, and imported with some initializers as parameters.
class TrainableModel {
 public:
  using Names = std::vector<std::string>;

  /// The first three are as for import_model, and `options` is borrowed.
  TrainableModel(const std::filesystem::path& model, const std::filesystem::path& origin,
                 const CompileOptions& options, Names anchors, std::string loss);

  /// The initializers that the loss uses and that look like weights, in the file's order.
  [[nodiscard]] Names usual_weights() const;
  /// `names` in the file's order. Throws for one that cannot be trained.
  [[nodiscard]] Names checked_weights(const Names& names) const;
  /// The means and variances of the batch normalisations that train along with `weights`.
  [[nodiscard]] Names statistics(const Names& weights) const;
  [[nodiscard]] const Tensor& value_of(const std::string& initializer) const;
  /// The stages that the model marks, by the nodes' sources.
  [[nodiscard]] std::map<std::string, std::int64_t> stages() const;

  // The parameters of both are the model's inputs, the weights and their statistics.

  /// Gives the anchors, with no dropout and with the running statistics.
  [[nodiscard]] graph::Module import_evaluation(const Names& weights) const;
  /// Gives the anchors, the statistics' next values and the loss.
  [[nodiscard]] graph::Module import_training(const Names& weights) const;

 private:
  [[nodiscard]] std::vector<const NodeDef*> training_normalizations(const Names& weights) const;
  [[nodiscard]] graph::Module import(const ModelDef& model, const Names& weights) const;

  /// Its outputs are the anchors and the loss.
  ModelDef model_;
  const CompileOptions* options_;
  Names anchors_;
  std::string loss_;
};

}  // namespace ingot::onnx
