#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace ingot {

/// Returns batches n, 2n and so on, counting from 1.
class EveryN {
 public:
  /// Throws unless `n` is positive.
  explicit EveryN(std::int64_t n);

  [[nodiscard]] std::int64_t n() const { return n_; }

 private:
  std::int64_t n_;
};

/// Which of a tensor's values a step returns.
class Anchor {
 public:
  enum class Type : std::uint8_t { kAll, kFinal, kSum, kEveryN };

  /// "all", "final" or "sum", in any letter case.
  Anchor(std::string_view type);
  Anchor(const char* type) : Anchor(std::string_view(type)) {}
  Anchor(EveryN every) : type_(Type::kEveryN), n_(every.n()) {}

  [[nodiscard]] Type type() const { return type_; }
  /// A value comes back after every so many of a step's batches.
  [[nodiscard]] std::int64_t period(std::int64_t batches_per_step) const {
    return type_ == Type::kFinal || type_ == Type::kSum ? batches_per_step : n_;
  }

 private:
  Type type_;
  std::int64_t n_ = 1;
};

/// How many batches one run of a session takes, and which tensors it returns.
class DataFlow {
 public:
  /// An anchor names any tensor of the main graph. Throws unless `batches_per_step` is positive
  /// and a multiple of every EveryN.
  DataFlow(std::int64_t batches_per_step, std::map<std::string, Anchor> anchors);

  [[nodiscard]] std::int64_t batches_per_step() const { return batches_per_step_; }
  [[nodiscard]] const std::map<std::string, Anchor>& anchors() const { return anchors_; }

 private:
  std::int64_t batches_per_step_;
  std::map<std::string, Anchor> anchors_;
};

/// Such as "all" or "EveryN(4)".
std::string to_string(const Anchor& anchor);
/// Such as "batches_per_step=2, anchors={'y': all}". It is equal for equal data flows.
std::string to_string(const DataFlow& flow);

}  // namespace ingot
