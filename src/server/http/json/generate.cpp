#include "server/http/json/generate.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "server/http/json/reader.h"
#include "server/http/json/request.h"
#include "server/protocol/datatype.h"

namespace ingot::server {
namespace {

/// Calls visit(key, value, outermost) for each field, and for those within `parameters` in its
/// place. A null counts as absent.
template <typename Visit>
void read_all_fields(const JsonReader& json, Visit visit) {
  const auto visit_unless_null = [&](std::string_view key, JsonValue value, bool outermost) {
    if (token_of(value) != "null") visit(key, value, outermost);
  };
  json.read_object([&](JsonObject& root) {
    for (auto field : root) {
      const std::string_view key = field.unescaped_key();
      JsonValue value = field.value();
      if (key == "parameters" && token_of(value) == "{") {
        json.read_parameters(value, [&](std::string_view inner_key, JsonValue inner) {
          visit_unless_null(inner_key, inner, false);
        });
      } else {
        visit_unless_null(key, value, true);
      }
    }
  });
}

void read_input(const JsonReader& json, JsonValue data, const TensorSpec& spec,
                RequestBuilder& builder) {
  const std::size_t count = token_of(data) == "[" ? data.count_elements().value() : 1;
  Shape shape = shape_to_hold(count, spec.shape);
  const std::size_t index = builder.declare_input(spec.name, datatype_of(spec.dtype), shape, {});
  builder.set_input(index, json.read_elements(data, spec, std::move(shape)));
}

}  // namespace

BuiltRequest decode_generate(const JsonText& json, RequestBuilder builder) {
  const JsonReader reader(json);
  const std::vector<TensorSpec>& inputs = builder.model().inputs;
  std::size_t parameter_count = 0;
  read_all_fields(reader, [&](std::string_view key, JsonValue value, bool outermost) {
    if (const auto spec = std::ranges::find(inputs, key, &TensorSpec::name); spec != inputs.end()) {
      read_input(reader, value, *spec, builder);
    } else if (outermost && key == "id") {
      builder.set_id(as_string(value, "'id'"));
    } else if (outermost && key == "parameters") {
      fail(Code::kInvalidArgument, "'parameters' must be an object, got {}",
           abridged(token_of(value)));
    } else if (token_of(value) == "[") {
      fail(Code::kInvalidArgument, "model '{}' has no input '{}', and a parameter cannot be a list",
           builder.model().name, key);
    } else {
      check_parameter_count(++parameter_count);
      builder.set_parameter(key, as_parameter(value, key));
    }
  });
  return std::move(builder).finish();
}

std::optional<SequenceStep> peek_at_generate_sequence(const JsonText& json) {
  Parameters scalars;
  read_all_fields(JsonReader(json), [&](std::string_view key, JsonValue value, bool) {
    if (!key.starts_with("sequence_") || token_of(value) == "[") return;
    scalars.insert_or_assign(std::string(key), as_parameter(value, key));
    check_parameter_count(scalars.size());
  });
  return sequence_step_of(scalars);
}

}  // namespace ingot::server
