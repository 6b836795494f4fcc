#include "onnx/ops/recurrence.h"

#include <algorithm>
#include <array>
#include <cctype>

#include "core/fail.h"
#include "onnx/flow/steps.h"

namespace ingot::onnx {
namespace {

using Exprs = std::vector<Expr>;

struct Activation {
  std::string_view name;
  Expr (*formula)(Expr x, double alpha, double beta);
  /// Present if the function takes it. In the table, the default.
  std::optional<double> alpha = {};
  std::optional<double> beta = {};

  Expr operator()(Expr x) const { return formula(x, alpha.value_or(0), beta.value_or(0)); }
};

constexpr auto kActivations = std::to_array<Activation>({
    {"Affine", [](Expr x, double a, double b) { return x * a + b; }, 1, 0},
    {"Elu", [](Expr x, double a, double) { return select(x < 0, x.apply(Fn::kExpm1) * a, x); }, 1},
    {"HardSigmoid", [](Expr x, double a, double b) { return clamp(x * a + b, 0, 1); }, 0.2, 0.5},
    {"LeakyRelu", [](Expr x, double a, double) { return select(x < 0, x * a, x); }, 0.01},
    {"Relu", [](Expr x, double, double) { return max(x, 0); }},
    {"ScaledTanh", [](Expr x, double a, double b) { return (x * b).apply(Fn::kTanh) * a; }, 1, 1},
    {"Sigmoid", [](Expr x, double, double) { return x.apply(Fn::kSigmoid); }},
    {"Softplus", [](Expr x, double, double) { return max(x, 0) + exp(-abs(x)).apply(Fn::kLog1p); }},
    {"Softsign", [](Expr x, double, double) { return x / (abs(x) + 1); }},
    {"Tanh", [](Expr x, double, double) { return x.apply(Fn::kTanh); }},
    {"ThresholdedRelu", [](Expr x, double a, double) { return select(x < a, 0, x); }, 1},
});

Activation activation_named(std::string_view name) {
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  std::vector<std::string_view> names;
  names.reserve(kActivations.size());
  for (const Activation& each : kActivations) {
    if (std::ranges::equal(each.name, name, {}, lower, lower)) return each;
    names.push_back(each.name);
  }
  fail(Code::kInvalidArgument, "attribute 'activations' names {:?}, which is none of: {}", name,
       fmt::join(names, ", "));
}

/// Hands the numbers of an attribute, in order, to the activations that take one.
void read_parameters(Node& node, std::string_view name, std::vector<Activation>& activations,
                     std::optional<double> Activation::* parameter) {
  const auto* given = node.find<Floats>(name);
  if (given == nullptr) return;
  auto next = given->begin();
  for (Activation& each : activations) {
    if (each.*parameter && next != given->end()) each.*parameter = *next++;
  }
}

/// Those of the first direction, then those of the second.
std::vector<Activation> read_activations(Node& node, CellKind kind, int directions) {
  Strings names = kind == CellKind::kRnn ? Strings{"Tanh"} : Strings{"Sigmoid", "Tanh"};
  if (kind == CellKind::kLstm) names.emplace_back("Tanh");
  if (directions == 2) names = joined(names, names);
  if (const auto* given = node.find<Strings>("activations"); given != nullptr && !given->empty()) {
    // RNN's default names two, whatever the direction, and exporters spell it out.
    if (kind != CellKind::kRnn || given->size() != 2) {
      check_length("activations", given->size(), names.size());
    }
    std::copy_n(given->begin(), names.size(), names.begin());
  }
  std::vector<Activation> activations(names.size());
  std::ranges::transform(names, activations.begin(), activation_named);
  read_parameters(node, "activation_alpha", activations, &Activation::alpha);
  read_parameters(node, "activation_beta", activations, &Activation::beta);
  return activations;
}

/// A layer's operands, with time on the first axis and the batch on the second.
class Layer {
 public:
  Layer(Node& node, CellKind kind, const Dim& hidden,
        const std::function<LayerWeights(const LayerSizes&)>& read_weights)
      : node_(&node),
        kind_(kind),
        direction_(node.choice("direction", {"forward", "reverse", "bidirectional"})),
        batch_first_(node.opset() >= 14 && node.flag("layout")),
        dtype_(node.float_input(0).dtype()),
        x_(swapped(node.ranked_input(0, 3, 3)).widened()),
        sizes_{direction_ == "bidirectional" ? 2 : 1, hidden,
               hidden * std::array{1, 3, 4}.at(static_cast<int>(kind))},
        activations_(read_activations(node, kind, sizes_.directions)),
        weights_(read_weights(sizes_)),
        bias_(operand(3, {sizes_.directions, 2 * sizes_.gates})) {
    if (const auto* clip = node.find<float>("clip")) clip_ = *clip;
    if (clip_ && !(*clip_ > 0)) {
      fail(Code::kInvalidArgument, "attribute 'clip' must be positive, but is {}", *clip_);
    }
    if (const auto lengths = node.optional_input(4)) {
      lengths_ = checked_lengths(lengths->expect_shape({batch()}), length());
    }
    starts_.push_back(start_state(5));
    if (kind == CellKind::kGru) linear_before_reset_ = node.integer("linear_before_reset", 0) != 0;
    if (kind == CellKind::kLstm) {
      starts_.push_back(start_state(6));
      peepholes_ = operand(7, {sizes_.directions, 3 * hidden});
      couples_gates_ = node.flag("input_forget");
    }
  }

  [[nodiscard]] Outputs outputs() const {
    std::vector<Exprs> directions = {run(0)};
    if (sizes_.directions == 2) directions.push_back(run(1));
    const auto side_by_side = [&](std::size_t index, int axis) {
      Exprs parts;
      parts.reserve(directions.size());
      for (const Exprs& results : directions) {
        Dims shape = results[index].shape();
        shape.insert(shape.begin() + axis, 1);
        parts.push_back(results[index].reshape(shape));
      }
      return concat(parts, axis).cast(dtype_);
    };
    Data outputs(1);
    if (node_->needs_output(0)) {
      const Expr y = side_by_side(starts_.size(), 1);
      outputs[0] = batch_first_ ? move_axis(y, 2, 0) : y;
    }
    for (std::size_t i = 0; i < starts_.size(); ++i)
      outputs.emplace_back(swapped(side_by_side(i, 0)));
    return outputs;
  }

 private:
  [[nodiscard]] const Dim& length() const { return x_.extent(0); }
  [[nodiscard]] const Dim& batch() const { return x_.extent(1); }
  [[nodiscard]] Expr swapped(Expr x) const { return batch_first_ ? move_axis(x, 0, 1) : x; }

  [[nodiscard]] std::optional<Expr> operand(int index, const Dims& shape) const {
    const std::optional<Expr> x = node_->optional_input(index);
    return x ? std::optional(x->expect_shape(shape).widened()) : std::nullopt;
  }

  [[nodiscard]] Expr start_state(int index) const {
    Dims shape = {sizes_.directions, batch(), sizes_.hidden};
    if (batch_first_) std::swap(shape[0], shape[1]);
    return swapped(operand(index, shape).value_or(x_.like(0).broadcast(shape)));
  }

  /// The columns of one gate.
  [[nodiscard]] Expr gate(Expr all, int number) const {
    return all.slice(all.rank() - 1, number * sizes_.hidden, sizes_.hidden);
  }

  [[nodiscard]] const Activation& activation(int direction, int number) const {
    return activations_[direction * activations_.size() / sizes_.directions + number];
  }

  [[nodiscard]] Expr clipped(Expr x) const { return clip_ ? clamp(x, -*clip_, *clip_) : x; }

  /// All that the gates get from outside the loop, for every time at once.
  [[nodiscard]] Expr project(int direction) const {
    const Expr product = weights_.input(x_, direction, 0, sizes_.gates);
    if (!bias_) return product;
    const Expr both = at_position(*bias_, 0, direction);
    Expr recurrent = both.slice(0, sizes_.gates, sizes_.gates);
    if (linear_before_reset_) {
      recurrent = recurrent.slice(0, 0, 2 * sizes_.hidden).pad(0, 0, sizes_.hidden, 0);
    }
    return product + (both.slice(0, 0, sizes_.gates) + recurrent);
  }

  /// One gate's part of an operand such as the bias, for use beside `inside`.
  [[nodiscard]] Expr parameter(Expr inside, Expr all, int direction, int number) const {
    return gate(at_position({inside.builder(), all.value()}, 0, direction), number);
  }

  [[nodiscard]] Exprs step_rnn(int direction, Expr input, Expr h) const {
    const Expr sum = weights_.recurrent(h, direction, 0, sizes_.gates) + input;
    return {activation(direction, 0)(clipped(sum))};
  }

  [[nodiscard]] Exprs step_gru(int direction, Expr input, Expr h) const {
    const Dim& hidden = sizes_.hidden;
    const Expr product =
        weights_.recurrent(h, direction, 0, hidden * (linear_before_reset_ ? 3 : 2));
    const auto opened = [&](int number) {
      return activation(direction, 0)(clipped(gate(product, number) + gate(input, number)));
    };
    const Expr update = opened(0);
    const Expr reset = opened(1);
    Expr recalled = linear_before_reset_
                        ? gate(product, 2)
                        : weights_.recurrent(reset * h, direction, 2 * hidden, hidden);
    if (linear_before_reset_) {
      recalled = reset * (bias_ ? recalled + parameter(h, *bias_, direction, 5) : recalled);
    }
    const Expr candidate = activation(direction, 1)(clipped(recalled + gate(input, 2)));
    return {(1 - update) * candidate + update * h};
  }

  [[nodiscard]] Exprs step_lstm(int direction, Expr input, Expr h, Expr cell) const {
    const Expr sums = weights_.recurrent(h, direction, 0, sizes_.gates) + input;
    const auto opened = [&](int number, Expr seen) {
      Expr sum = gate(sums, number);
      if (peepholes_) sum = sum + seen * parameter(h, *peepholes_, direction, number);
      return activation(direction, 0)(clipped(sum));
    };
    const Expr admit = opened(0, cell);
    const Expr keep = couples_gates_ ? 1 - admit : opened(2, cell);
    const Expr next = keep * cell + admit * activation(direction, 1)(clipped(gate(sums, 3)));
    return {opened(1, next) * activation(direction, 2)(next), next};
  }

  [[nodiscard]] Exprs step(int direction, Expr input, const Exprs& state) const {
    if (kind_ == CellKind::kRnn) return step_rnn(direction, input, state[0]);
    if (kind_ == CellKind::kGru) return step_gru(direction, input, state[0]);
    return step_lstm(direction, input, state[0], state[1]);
  }

  /// The last states, then the hidden state at every time if that is needed.
  [[nodiscard]] Exprs run(int direction) const {
    const bool backward = direction == 1 || direction_ == "reverse";
    const bool collects = node_->needs_output(0);
    const Expr inputs = project(direction);
    Exprs starts = starts_;
    for (Expr& start : starts) start = at_position(start, 0, direction);

    const auto body = [&](graph::Builder& into, const Dim& iteration, const Exprs& state) {
      const Dim time = backward ? length() - 1 - iteration : iteration;
      Exprs next = step(direction, at_position({into, inputs.value()}, 0, time), state);
      Expr shown = next[0];
      // A row stands still beyond its length, so going backward it starts at its own end.
      if (lengths_) {
        const Expr is_active = Expr(into, lengths_->value()).placed_at(0, 2) > time;
        for (std::size_t i = 0; i < next.size(); ++i)
          next[i] = select(is_active, next[i], state[i]);
        shown = select(is_active, next[0], 0);
      }
      if (collects) next.push_back(shown);
      return next;
    };
    Exprs results = iterate(node_->builder(), length(), starts, body);
    if (collects && backward) results.back() = results.back().reverse(0);
    // As in ONNX Runtime, a row without any step ends in zeros.
    const Expr steps =
        lengths_ ? lengths_->placed_at(0, 2) : node_->wrap(node_->builder().dim(length()));
    for (std::size_t i = 0; i < starts.size(); ++i) {
      if (graph::known_splat(starts[i].value()) != 0) results[i] = select(steps > 0, results[i], 0);
    }
    return results;
  }

  Node* node_;
  CellKind kind_;
  std::string_view direction_;
  bool batch_first_;
  DType dtype_;
  Expr x_;
  LayerSizes sizes_;
  std::vector<Activation> activations_;
  LayerWeights weights_;
  std::optional<Expr> bias_;
  std::optional<Expr> lengths_;
  std::optional<Expr> peepholes_;
  Exprs starts_;  ///< The hidden state, and an LSTM's cell.
  std::optional<double> clip_;
  bool linear_before_reset_ = false;
  bool couples_gates_ = false;
};

}  // namespace

Outputs recurrent_layer(Node& node, CellKind kind, const Dim& hidden,
                        const std::function<LayerWeights(const LayerSizes&)>& read_weights) {
  if (const auto* declared = node.find<std::int64_t>("hidden_size")) {
    node.builder().require({graph::equal(hidden, *declared)},
                           "attribute 'hidden_size' is %d, but the weights are for %d",
                           {*declared, hidden});
  }
  return Layer(node, kind, hidden, read_weights).outputs();
}

}  // namespace ingot::onnx
