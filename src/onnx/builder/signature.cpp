#include "onnx/builder/signature.h"

#include <strings.h>

#include <algorithm>
#include <string>

#include "core/fail.h"
#include "onnx/registry.h"

namespace ingot::onnx {
namespace {

// kSignatures, by name and then version, and kIrVersions, by opset.
#include "onnx_signatures.inc"

[[noreturn]] void fail_unknown(const std::string& name) {
  for (const Signature& signature : kSignatures) {
    if (strcasecmp(name.c_str(), std::string(signature.name).c_str()) != 0) continue;
    fail(Code::kInvalidArgument, "ONNX has no operator {:?}. Did you mean {}?", name,
         signature.name);
  }
  fail(Code::kInvalidArgument, "ONNX has no operator {:?}", name);
}

}  // namespace

const Signature& find_signature(std::string_view name, std::int64_t opset) {
  const auto versions = std::ranges::equal_range(kSignatures, name, {}, &Signature::name);
  if (versions.empty()) fail_unknown(std::string(name));
  const std::int64_t version = versions.front().domain.empty() ? opset : kMlOpset;
  const auto* later = std::ranges::upper_bound(versions, version, {}, &Signature::since);
  if (later == versions.begin()) {
    fail(Code::kInvalidArgument, "{} needs opset {}, and the builder's is {}", name, later->since,
         version);
  }
  const Signature& signature = *std::prev(later);
  if (signature.deprecated) {
    fail(Code::kInvalidArgument, "ONNX withdrew {} in opset {}{}", name, signature.since,
         later == versions.end() ? "" : fmt::format(". Opset {} has it again", later->since));
  }
  return signature;
}

std::int64_t ir_version(std::int64_t opset) {
  auto [oldest, newest] = *supported_opsets("");
  newest = std::min(newest, std::ssize(kIrVersions) - 1);
  if (opset < oldest || opset > newest) {
    fail(Code::kInvalidArgument, "the opset must be from {} to {}, but is {}", oldest, newest,
         opset);
  }
  return kIrVersions[opset];
}

const proto::AttributeProto* find_attribute(const proto::NodeProto& node, std::string_view name) {
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (attribute.name() == name) return &attribute;
  }
  return nullptr;
}

std::int64_t integer_attribute(const proto::NodeProto& node, const Signature& signature,
                               std::string_view name) {
  if (const auto* given = find_attribute(node, name)) return given->i();
  const auto spec = std::ranges::find(signature.attributes, name, &AttributeSpec::name);
  return spec == signature.attributes.end() ? 0 : spec->default_integer;
}

}  // namespace ingot::onnx
