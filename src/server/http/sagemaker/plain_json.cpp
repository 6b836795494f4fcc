#include "server/http/sagemaker/plain_json.h"

#include <utility>
#include <vector>

#include "core/utf8.h"
#include "server/http/json/documents.h"
#include "server/http/json/element.h"
#include "server/http/json/reader.h"
#include "server/http/json/request.h"
#include "server/http/sagemaker/arrays.h"
#include "server/http/sagemaker/media_types.h"
#include "server/protocol/datatype.h"
#include "server/tensor_specs.h"

namespace ingot::server::sagemaker {
namespace {

bool is_object(const JsonText& json) {
  const std::string_view text = without_byte_order_mark(json.view());
  const std::size_t start = text.find_first_not_of(" \t\r\n");
  if (start == std::string_view::npos) fail(Code::kInvalidArgument, "the request has no body");
  return text[start] == '{';
}

/// The lengths of the first array at each level. Reading the elements checks the others.
void measure(const JsonReader& json, JsonValue value, Shape& shape) {
  if (token_of(value) != "[") return;
  const std::size_t axis = shape.size();
  shape.push_back(0);
  for (JsonValue item : json.as_array(value, "an input")) {
    if (shape[axis]++ == 0) measure(json, item, shape);
  }
}

/// One input's text, gathered from a request into a document of its own. Its shape is known only
/// after a first reading, and simdjson reads a value once.
class InputText {
 public:
  [[nodiscard]] std::size_t pieces() const { return pieces_; }

  void add(std::string_view piece) { text_.append(pieces_++ > 0 ? "," : "").append(piece); }

  /// If `joined`, the pieces are the rows. Otherwise there is one.
  void read(const TensorSpec& input, bool joined, bool of_rows, int max_depth,
            RequestBuilder& builder) && {
    text_ = fmt::format(R"({{"":{}{}{}}})", joined ? "[" : "", text_, joined ? "]" : "");
    const JsonReader json(JsonText(text_, text_.size(), max_depth));
    const auto read_value = [&](const auto& use) {
      json.read_object([&](JsonObject& root) {
        std::size_t count = 0;
        for (auto field : root) {
          if (count++ > 0) {
            fail(Code::kInvalidArgument, "the request is not valid JSON: text follows its end");
          }
          use(field.value().value());
        }
      });
    };

    Shape nesting;
    read_value([&](JsonValue value) { measure(json, value, nesting); });
    const Shape shape = completed_shape(nesting, input, of_rows);
    const std::size_t index =
        builder.declare_input(input.name, datatype_of(input.dtype), shape, {});
    TensorSpec written = input;
    if (!has_json_form(input.dtype)) written.dtype = DType::kFloat64;
    read_value([&](JsonValue value) {
      const Tensor tensor = nesting.empty() ? json.read_elements(value, written, shape)
                                            : json.read_tensor(value, written, shape);
      builder.set_input(index, converted(tensor, input));
    });
  }

 private:
  std::string text_;
  std::size_t pieces_ = 0;
};

class PlainDecoder {
 public:
  PlainDecoder(const JsonText& text, RequestBuilder& builder)
      : text_(text),
        json_(text),
        builder_(builder),
        model_(builder.model()),
        inputs_(model_.inputs.size()) {}

  Layout decode() && {
    if (is_object(text_)) {
      json_.read_object([this](JsonObject& root) {
        for (auto field : root) {
          const std::string_view key = field.unescaped_key();
          read_field(key, field.value());
        }
      });
    } else {
      layout_ = Layout::kBare;
      inputs_[unnamed()].add(without_byte_order_mark(text_.view()));
    }
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].pieces() == 0) continue;
      const TensorSpec& input = model_.inputs[i];
      if (instances_ > 0 && inputs_[i].pieces() != instances_) {
        fail(Code::kInvalidArgument, "only {} of the {} instances have the input '{}'",
             inputs_[i].pieces(), instances_, input.name);
      }
      std::move(inputs_[i])
          .read(input, instances_ > 0, layout_ == Layout::kRows, text_.max_depth(), builder_);
    }
    return layout_.value_or(Layout::kNamed);
  }

 private:
  void read_field(std::string_view key, JsonValue value) {
    const std::string_view token = token_of(value);
    const bool is_input = std::ranges::count(model_.inputs, key, &TensorSpec::name) > 0;
    // Beside other inputs, one that is called "inputs" or "instances" is meant by its name.
    const bool may_wrap = !is_input || model_.inputs.size() == 1 || token == "{";
    if (token == "null") return;
    if (key == "instances" && may_wrap) {
      settle(Layout::kRows);
      read_instances(value);
    } else if (key == "inputs" && may_wrap) {
      settle(Layout::kColumns);
      read_inputs(value, 0);
    } else if (key == "parameters" && token == "{") {
      read_parameters(value);
    } else if (key == "id" && !is_input) {
      builder_.set_id(as_string(value, "'id'"));
    } else if (key == "signature_name" && !is_input) {
      if (as_string(value, "'signature_name'") == "serving_default") return;
      fail(Code::kInvalidArgument, "a model has only the signature 'serving_default'");
    } else {
      add(named(key), value, 0);
      settle(Layout::kNamed);
    }
  }

  void settle(Layout layout) {
    if (layout_ && (layout != Layout::kNamed || layout_ != layout)) {
      fail(Code::kInvalidArgument,
           "the request may have only one of 'instances', 'inputs' and inputs by name");
    }
    layout_ = layout;
  }

  void read_parameters(JsonValue parameters) {
    json_.read_parameters(parameters, [&](std::string_view key, JsonValue value) {
      check_parameter_count(++parameters_);
      builder_.set_parameter(key, as_parameter(value, key));
    });
  }

  void read_instances(JsonValue instances) {
    for (JsonValue item : json_.as_array(instances, "'instances'")) read_inputs(item, instances_++);
    if (instances_ == 0) fail(Code::kInvalidArgument, "'instances' is empty");
  }

  /// An object by name, or the only input.
  void read_inputs(JsonValue value, std::size_t row) {
    if (token_of(value) != "{") return add(unnamed(), value, row);
    for (auto field : json_.as_object(value, "an input")) {
      const std::string_view name = field.unescaped_key();
      add(named(name), field.value(), row);
    }
  }

  void add(std::size_t index, JsonValue value, std::size_t row) {
    InputText& input = inputs_[index];
    const std::string& name = model_.inputs[index].name;
    if (input.pieces() > row) fail(Code::kInvalidArgument, "input '{}' is given twice", name);
    if (input.pieces() < row) {
      fail(Code::kInvalidArgument, "instance {} has the input '{}', but an earlier one lacks it",
           row, name);
    }
    input.add(simdjson::to_json_string(value));
  }

  [[nodiscard]] std::size_t named(std::string_view name) const {
    return index_of(model_, model_.inputs, "input", name);
  }

  std::size_t unnamed() {
    if (!unnamed_) unnamed_ = named(only_input(model_, "a JSON array").name);
    return *unnamed_;
  }

  const JsonText& text_;
  const JsonReader json_;
  RequestBuilder& builder_;
  const Model& model_;
  /// In the model's order.
  std::vector<InputText> inputs_;
  std::optional<std::size_t> unnamed_;
  std::optional<Layout> layout_;
  std::size_t instances_ = 0;
  std::size_t parameters_ = 0;
};

/// Writes an output's elements in turn, nested as it is asked to.
class OutputWriter {
 public:
  explicit OutputWriter(const ReplyOutput& output)
      : name_(output.name), tensor_(printable(output)) {}

  [[nodiscard]] std::string_view name() const { return name_; }

  /// All of it from `axis` 0, and its next row from 1.
  void append(std::string& json, std::size_t axis) {
    const Shape& shape = tensor_.shape();
    if (axis >= shape.size()) return append_element(json);
    json += '[';
    for (std::int64_t i = 0; i < shape[axis]; ++i) {
      if (i > 0) json += ',';
      append(json, axis + 1);
    }
    json += ']';
  }

 private:
  void append_element(std::string& json) {
    const std::size_t index = written_++;
    if (tensor_.dtype() != DType::kBytes) return append_elements(json, tensor_, index, 1);
    if (append_quoted_if_utf8(json, tensor_.elements<const std::string_view>()[index])) return;
    throw MediaError(
        MediaError::kNotAcceptable,
        fmt::format("output '{}' is not UTF-8, so it cannot be sent as JSON. Ask for {}", name_,
                    media_type_of(Format::kTritonBinary)));
  }

  std::string_view name_;
  Tensor tensor_;
  std::size_t written_ = 0;
};

void append_outputs(std::string& json, std::span<OutputWriter> outputs, std::size_t axis,
                    bool named) {
  if (!named && outputs.size() == 1) return outputs[0].append(json, axis);
  json += '{';
  for (OutputWriter& output : outputs) {
    if (&output != outputs.data()) json += ',';
    append_quoted(json, output.name());
    json += ':';
    output.append(json, axis);
  }
  json += '}';
}

}  // namespace

bool is_protocol_request(const JsonText& json) {
  if (!is_object(json)) return false;
  const JsonReader reader(json);
  bool described = false;
  reader.read_object([&](JsonObject& root) {
    for (auto field : root) {
      const std::string_view key = field.unescaped_key();
      JsonValue value = field.value();
      if (key != "inputs" || token_of(value) != "[") continue;
      described = true;
      for (JsonValue item : reader.as_array(value, "'inputs'")) described &= token_of(item) == "{";
    }
  });
  return described;
}

std::optional<SequenceStep> peek_at_json_sequence(const JsonText& json) {
  return is_object(json) ? peek_at_sequence(json) : std::nullopt;
}

Layout read_plain_json(const JsonText& json, RequestBuilder& builder) {
  return PlainDecoder(json, builder).decode();
}

std::string write_plain_json(std::span<const ReplyOutput> outputs, Layout layout) {
  std::vector<OutputWriter> writers(outputs.begin(), outputs.end());
  std::string json;
  if (layout == Layout::kRows) {
    json = R"({"predictions":[)";
    for (std::size_t row = 0, rows = common_rows(outputs, "'predictions'"); row < rows; ++row) {
      if (row > 0) json += ',';
      append_outputs(json, writers, 1, /*named=*/false);
    }
    json += "]}";
  } else {
    if (layout == Layout::kColumns) json = R"({"outputs":)";
    append_outputs(json, writers, 0, layout == Layout::kNamed);
    if (layout == Layout::kColumns) json += '}';
  }
  return json;
}

}  // namespace ingot::server::sagemaker
