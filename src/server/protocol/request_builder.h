#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "server/model.h"
#include "server/request.h"

namespace ingot::server {

/// The value of a request's or a tensor's parameter. An integer is unsigned unless it is negative.
using Parameter = std::variant<bool, std::uint64_t, std::int64_t, double, std::string_view>;

/// The protocol's rules for a request, apart from any encoding of it. A decoder passes on what it
/// reads, and each method throws an Error for the client if that does not suit the model.
class RequestBuilder {
 public:
  RequestBuilder(std::shared_ptr<const Model> model, CancellationToken cancellation);

  [[nodiscard]] const Model& model() const { return *request_.model; }

  void set_id(std::string_view id) { request_.id = id; }
  void set_parameter(std::string_view key, const Parameter& value);

  /// Checks an input's description, before its data costs anything. Returns its index in the model.
  std::size_t declare_input(std::string_view name, std::string_view datatype, const Shape& shape);
  /// Gives a declared input its data, in the declared type and shape.
  void set_input(std::size_t index, Tensor tensor) { request_.inputs[index] = std::move(tensor); }
  /// The same from packed little-endian elements, which are copied and need no alignment.
  void set_raw_input(std::size_t index, Shape shape, std::span<const std::byte> bytes);

  /// A request that asks for no output gets them all.
  void request_output(std::string_view name);

  [[nodiscard]] Request finish() &&;

 private:
  Request request_;
  std::vector<bool> declared_;
};

/// Refuses a parameter of an input or output that asks for what the server cannot do.
void check_tensor_parameter(std::string_view key, const Parameter& value);

/// The parameter's value, which must be a boolean.
bool as_flag(std::string_view key, const Parameter& value);
/// The parameter's value, which must be an integer and not negative.
std::uint64_t as_count(std::string_view key, const Parameter& value);

}  // namespace ingot::server
