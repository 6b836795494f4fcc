#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ingot/compile_options.h"
#include "ingot/tensor.h"

namespace ingot::onnx {

namespace proto {
class ModelProto;
}

struct ServingRequest {
  /// New values for initializers of the main graph, of the same types and shapes.
  std::map<std::string, Tensor> weights;
  std::string loss;
  /// By default the model's, other than the loss.
  std::optional<std::vector<std::string>> outputs;
  /// With which the model is known to import.
  CompileOptions options;
};

/// A trained model as it is served: with its new weights, in inference mode, and with only what its
/// outputs need. It refers to none of the original's files. Serialise it once.
class ServingModel {
 public:
  using Append = std::function<void(std::span<const std::byte>)>;

  /// `model` and `origin` are as for import_model. The memory of the request's weights must outlive
  /// this object.
  ServingModel(const std::filesystem::path& model, std::filesystem::path origin,
               const ServingRequest& request);
  ~ServingModel();

  /// Whether it is within protobuf's limit of 2 GB.
  [[nodiscard]] bool fits_one_file() const;
  [[nodiscard]] std::string serialize() &&;
  /// Gives `append` the contents of a file of external data, which the result calls `location`.
  [[nodiscard]] std::string serialize(const std::string& location, const Append& append) &&;

 private:
  struct Pending;

  std::filesystem::path origin_;
  std::unique_ptr<proto::ModelProto> message_;
  /// The tensors whose data is not in the message. They are read one at a time.
  std::vector<Pending> pending_;
};

}  // namespace ingot::onnx
