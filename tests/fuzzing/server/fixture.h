// What the server's fuzz targets share: a service with models, and the checks on what is decoded.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "server/protocol/request_builder.h"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size);

namespace ingot::server::fuzzing {

/// Aborts unless the rule holds. An exception might pass for a refusal of the input.
void require(bool holds, std::string_view rule, std::string_view detail = {});

/// Removes and returns all up to the first `separator`, or else everything.
std::string_view take_until(std::string_view& text, char separator);

/// It has 256 bytes of shared memory called "region", and the models that fixture.cpp lists. Each
/// answers at once with its inputs, under the same names. The log is silent.
Service& service();
/// Throws an Error for an unknown model.
RequestBuilder builder_for(std::string_view model);

/// Requires that the bytes suit the shape and the type, and reads them for ASan to see.
void check(const Tensor& tensor);
/// Requires all that schedulers and backends take for granted.
void check(const Request& request);

/// Checks the request, and returns its model's answer.
std::vector<ReplyOutput> answer(const BuiltRequest& built);

/// Requires that the request has these tensors as its inputs. Any NaN equals any other.
void require_inputs(const Request& request, std::span<const ReplyOutput> tensors,
                    std::string_view text);

}  // namespace ingot::server::fuzzing
