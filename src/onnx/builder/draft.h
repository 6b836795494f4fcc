#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/fail.h"
#include "graph/builder.h"
#include "ingot/builder.h"
#include "onnx/builder/typing.h"
#include "onnx/model.h"

namespace ingot::onnx {

/// The model behind an ingot::Builder, whose header documents the methods that they share.
///
/// Each node is also expanded into primitives as it is added, which checks it and tells its types.
/// The primitives serve nothing else.
class Draft {
 public:
  using Dimensions = std::vector<Builder::Dimension>;
  using Names = std::vector<std::string>;

  struct Entry {
    std::string name;
    PartialType type;
    graph::Value* value = nullptr;  ///< Null unless the type is whole and one that Ingot has.
    bool estimated = false;         ///< Whether an extent may be free only for want of knowledge.
    bool is_loss = false;
    std::optional<std::int64_t> stage;
  };

  explicit Draft(std::int64_t opset);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() = default;

  /// Runs `change`, which may call the `add_` methods. If it throws, what it added is removed, and
  /// an Error gets `what` and `name` in front.
  template <typename Change>
  auto transact(std::string_view what, std::string_view name, const Change& change) {
    const Checkpoint start = checkpoint();
    try {
      return change();
    } catch (const Error& error) {
      roll_back(start);
      if (name.empty() || name.find('\0') != std::string_view::npos) {
        fail(error.code(), "{}: {}", what, error.what());
      }
      fail(error.code(), "{} '{}': {}", what, name, error.what());
    } catch (...) {
      roll_back(start);
      throw;
    }
  }

  std::string add_input(const std::string& name, DType dtype, const Dimensions& shape);
  std::string add_weight(const std::string& name, const Tensor& value);
  Names add_node(const Signature& signature, const Names& inputs,
                 const Builder::Attributes& attributes, const Builder::Outputs& outputs,
                 const std::string& name);

  void declare_output(const std::string& name, std::optional<DType> dtype,
                      const std::optional<Dimensions>& shape);
  void mark_loss(const std::string& name) { tensors_[positions_.at(name)].is_loss = true; }
  /// Returns the stage that it replaces.
  std::optional<std::int64_t> set_stage(std::optional<std::int64_t> stage) {
    return std::exchange(stage_, stage);
  }

  [[nodiscard]] std::int64_t opset() const { return opset_; }
  /// Throws if there is no such tensor. Valid until the next change.
  [[nodiscard]] const Entry& tensor(const std::string& name) const;
  [[nodiscard]] std::vector<std::byte> serialize() const;

 private:
  struct DraftNode {
    proto::NodeProto message;
    Names uses;         ///< Its inputs, and what its subgraphs take from outside.
    Names inner_names;  ///< What its subgraphs define.
    std::set<std::string> domains;
  };
  struct Checkpoint {
    std::size_t tensors, nodes, primitives, parameters;
  };

  [[nodiscard]] Checkpoint checkpoint() const;
  void roll_back(const Checkpoint& start);

  [[nodiscard]] bool is_taken(const std::string& name) const;
  void check_new(const std::string& name) const;
  [[nodiscard]] std::string make_up(std::string_view stem) const;
  void define(Entry entry);

  [[nodiscard]] std::int64_t usual_output_count(const proto::NodeProto& node,
                                                const Signature& signature) const;
  void name_outputs(const Signature& signature, const Builder::Outputs& outputs,
                    const std::string& name, proto::NodeProto& node) const;
  void survey_subgraphs(const proto::NodeProto& parent, const std::set<std::string>& scope,
                        DraftNode& node) const;
  std::optional<std::vector<graph::Value*>> expand(const DraftNode& node);

  [[nodiscard]] proto::ValueInfoProto describe_tensor(const Entry& entry) const;
  [[nodiscard]] std::vector<proto::ValueInfoProto> implied_outputs() const;

  std::int64_t opset_;
  std::int64_t ir_version_;
  std::optional<std::int64_t> stage_;

  std::vector<proto::ValueInfoProto> inputs_;
  std::vector<std::pair<std::string, Tensor>> weights_;
  std::size_t weight_bytes_ = 0;
  std::vector<DraftNode> nodes_;
  std::vector<proto::ValueInfoProto> outputs_;
  std::set<std::string> output_names_;

  std::vector<Entry> tensors_;
  std::unordered_map<std::string, std::size_t> positions_;  ///< In `tensors_`.
  std::multiset<std::string> inner_names_;
  std::map<graph::Dim, std::string, graph::Dim::Less> dimension_names_;

  graph::Module module_;
  graph::Builder primitives_{module_.symbols, module_.main};
};

}  // namespace ingot::onnx
