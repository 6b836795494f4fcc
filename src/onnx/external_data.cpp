// This runs before every look-up in the cache, so it walks the wire format and steps over the
// weights, which parsing would copy.
#include "onnx/external_data.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>

#include <algorithm>
#include <array>
#include <climits>
#include <set>
#include <string>

#include "core/fail.h"
#include "ingot_onnx.pb.h"
#include "onnx/external_files.h"
#include "onnx/not_a_model.h"

namespace ingot::onnx {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

// Protobuf parses messages 100 deep. A subgraph takes three levels, and its values' types five.
constexpr int kDeepestSubgraph = 31;

enum class Message : std::uint8_t {
  kModel,
  kFunction,
  kGraph,
  kNode,
  kAttribute,
  kSparseTensor,
  kTensor,
  kEntry,
};

struct Nesting {
  Message outer;
  int field;
  Message inner;
};

/// Every way to a tensor that read_model takes.
constexpr auto kNestings = std::to_array<Nesting>({
    {Message::kModel, proto::ModelProto::kGraphFieldNumber, Message::kGraph},
    {Message::kModel, proto::ModelProto::kFunctionsFieldNumber, Message::kFunction},
    {Message::kFunction, proto::FunctionProto::kNodeFieldNumber, Message::kNode},
    {Message::kFunction, proto::FunctionProto::kAttributeProtoFieldNumber, Message::kAttribute},
    {Message::kGraph, proto::GraphProto::kNodeFieldNumber, Message::kNode},
    {Message::kGraph, proto::GraphProto::kInitializerFieldNumber, Message::kTensor},
    {Message::kGraph, proto::GraphProto::kSparseInitializerFieldNumber, Message::kSparseTensor},
    {Message::kNode, proto::NodeProto::kAttributeFieldNumber, Message::kAttribute},
    {Message::kAttribute, proto::AttributeProto::kTFieldNumber, Message::kTensor},
    {Message::kAttribute, proto::AttributeProto::kGFieldNumber, Message::kGraph},
    {Message::kAttribute, proto::AttributeProto::kSparseTensorFieldNumber, Message::kSparseTensor},
    {Message::kSparseTensor, proto::SparseTensorProto::kValuesFieldNumber, Message::kTensor},
    {Message::kSparseTensor, proto::SparseTensorProto::kIndicesFieldNumber, Message::kTensor},
    {Message::kTensor, proto::TensorProto::kExternalDataFieldNumber, Message::kEntry},
});

class LocationFinder {
 public:
  explicit LocationFinder(std::span<const std::byte> model)
      : input_(reinterpret_cast<const std::uint8_t*>(model.data()),
               static_cast<int>(model.size())) {}

  /// Reads one message, to the stream's limit. False if it is malformed.
  bool walk(Message message) {
    if (message == Message::kEntry) return read_entry();
    while (const std::uint32_t tag = input_.ReadTag()) {
      const auto* nesting = std::ranges::find_if(kNestings, [&](const Nesting& candidate) {
        return candidate.outer == message &&
               tag == WireFormatLite::MakeTag(candidate.field,
                                              WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
      });
      const bool well_formed = nesting == kNestings.end() ? WireFormatLite::SkipField(&input_, tag)
                                                          : enter(nesting->inner);
      if (!well_formed) return false;
    }
    return input_.ConsumedEntireMessage();
  }

  [[nodiscard]] bool found_graph() const { return found_graph_; }
  [[nodiscard]] const std::set<std::string>& locations() const { return locations_; }

 private:
  bool enter(Message message) {
    int length = 0;
    if (!input_.ReadVarintSizeAsInt(&length)) return false;
    const std::int64_t end = std::int64_t{input_.CurrentPosition()} + length;
    const auto [limit, depth_left] = input_.IncrementRecursionDepthAndPushLimit(length);
    found_graph_ |= message == Message::kGraph;
    const int nests = message == Message::kGraph || message == Message::kFunction ? 1 : 0;
    if (nests != 0 && open_graphs_ > kDeepestSubgraph) {
      fail(Code::kUnsupported, "the model's subgraphs nest more than {} deep", kDeepestSubgraph);
    }
    open_graphs_ += nests;
    const bool well_formed = depth_left >= 0 && walk(message) && input_.CurrentPosition() == end;
    open_graphs_ -= nests;
    return well_formed && input_.DecrementRecursionDepthAndPopLimit(limit);
  }

  bool read_entry() {
    proto::StringStringEntryProto entry;
    if (!entry.MergeFromCodedStream(&input_)) return false;
    if (entry.key() == "location") locations_.insert(entry.value());
    return true;
  }

  CodedInputStream input_;
  bool found_graph_ = false;
  int open_graphs_ = 0;
  std::set<std::string> locations_;
};

}  // namespace

std::vector<std::filesystem::path> external_data_files(std::span<const std::byte> model,
                                                       const std::filesystem::path& origin) {
  const std::string_view text(reinterpret_cast<const char*>(model.data()), model.size());
  if (model.size() > INT_MAX) {
    fail_not_a_model(origin, text, "it exceeds 2 GiB, which a model does only in external data");
  }
  LocationFinder finder(model);
  if (!finder.walk(Message::kModel)) fail_not_a_model(origin, text, "it cannot be parsed");
  if (!finder.found_graph()) fail_not_a_model(origin, text, "it has no graph");

  std::vector<std::filesystem::path> files;
  for (const std::string& location : finder.locations()) {
    files.push_back(resolve_external_file(origin, location));
  }
  return files;
}

}  // namespace ingot::onnx
