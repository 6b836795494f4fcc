// Puts loads into the wait graph: a model may wait for a load whose warm-up calls that model.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "server/request.h"

namespace ingot::server {

/// For as long as it exists, what this thread asks of a ModelManager is asked by a model's code.
class AskingModel {
 public:
  /// `wait` is make_wait()'s for whatever cannot end before the manager answers. It may be null.
  explicit AskingModel(std::shared_ptr<Wait> wait);
  AskingModel(const AskingModel&) = delete;
  AskingModel& operator=(const AskingModel&) = delete;
  ~AskingModel();

  /// This thread's, or null.
  [[nodiscard]] static const AskingModel* here();
  [[nodiscard]] const std::shared_ptr<Wait>& wait() const { return wait_; }

 private:
  const std::shared_ptr<Wait> wait_;
  const AskingModel* const outer_;
};

/// The orders and warm-ups in progress, each inside the one before. For the thread that loads.
class LoadWaits {
 public:
  /// Lasts as long as its order or warm-up.
  class [[nodiscard]] Entry {
   public:
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry();

    [[nodiscard]] const std::shared_ptr<Wait>& wait() const { return wait_; }

   private:
    friend LoadWaits;
    Entry(LoadWaits& owner, std::shared_ptr<Wait> wait, bool is_warm_up);

    LoadWaits& owner_;
    const std::shared_ptr<Wait> wait_;
    const bool is_warm_up_;
  };

  /// `order` is an AskingModel's wait, or null.
  Entry begin_order(std::shared_ptr<Wait> order);
  /// Its wait is for the warm-up's requests, and every order in progress waits for that.
  Entry begin_warm_up(std::string_view model);

  /// For an order that cannot begin before a load in progress has ended. If that completes a cycle,
  /// the order must fail with the result. Call it again as the load goes on.
  [[nodiscard]] std::optional<Error> hold_up(Wait& order, std::string_view model) const;

 private:
  std::vector<const Entry*> entries_;
};

}  // namespace ingot::server
