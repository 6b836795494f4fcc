#include "server/scheduling/response_cache_key.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <functional>
#include <random>
#include <ranges>
#include <type_traits>

namespace ingot::server {
namespace {

using Secret = std::array<std::uint32_t, XXH3_SECRET_DEFAULT_SIZE / sizeof(std::uint32_t)>;

Secret random_secret() {
  std::random_device random;
  Secret secret;
  std::ranges::generate(secret, std::ref(random));
  return secret;
}

/// Whatever varies in length follows its length, so different requests never give the same bytes.
class Hasher {
 public:
  Hasher() {
    static const Secret secret = random_secret();
    XXH3_128bits_reset_withSecret(&state_, secret.data(), sizeof secret);
  }

  template <typename T>
    requires std::is_scalar_v<T>
  void add(T value) {
    XXH3_128bits_update(&state_, &value, sizeof value);
  }

  template <std::ranges::contiguous_range Range>
  void add(const Range& values) {
    const std::span span(values);
    add(span.size());
    XXH3_128bits_update(&state_, span.data(), span.size_bytes());
  }

  void add(const Tensor& tensor) {
    add(tensor.dtype());
    add(tensor.shape());
    if (tensor.dtype() != DType::kBytes) return add(tensor.elements<std::byte>());
    for (const std::string_view text : tensor.elements<std::string_view>()) add(text);
  }

  [[nodiscard]] RequestDigest digest() const {
    const XXH128_hash_t hash = XXH3_128bits_digest(&state_);
    return {hash.low64, hash.high64};
  }

 private:
  XXH3_state_t state_;
};

}  // namespace

RequestDigest digest_of(const Request& request) {
  Hasher hasher;
  hasher.add(request.outputs);
  hasher.add(request.parameters.size());
  for (const auto& [name, value] : request.parameters) {
    hasher.add(name);
    hasher.add(value.index());
    std::visit([&](const auto& held) { hasher.add(held); }, value);
  }
  for (const std::optional<Tensor>& input : request.inputs) {
    hasher.add(input.has_value());
    if (input) hasher.add(*input);
  }
  return hasher.digest();
}

}  // namespace ingot::server
