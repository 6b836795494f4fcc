#include "server/scheduling/load_waits.h"

#include <fmt/format.h>

#include <utility>

#include "server/scheduling/wait_graph.h"

namespace ingot::server {
namespace {

thread_local const AskingModel* asking_model = nullptr;

}  // namespace

AskingModel::AskingModel(std::shared_ptr<Wait> wait)
    : wait_(std::move(wait)), outer_(std::exchange(asking_model, this)) {}

AskingModel::~AskingModel() { asking_model = outer_; }

const AskingModel* AskingModel::here() { return asking_model; }

LoadWaits::Entry::Entry(LoadWaits& owner, std::shared_ptr<Wait> wait, bool is_warm_up)
    : owner_(owner), wait_(std::move(wait)), is_warm_up_(is_warm_up) {
  owner_.entries_.push_back(this);
}

LoadWaits::Entry::~Entry() {
  owner_.entries_.pop_back();
  // A request or a call may keep it for longer.
  if (wait_) end_wait(*wait_);
}

LoadWaits::Entry LoadWaits::begin_order(std::shared_ptr<Wait> order) {
  return {*this, std::move(order), /*is_warm_up=*/false};
}

LoadWaits::Entry LoadWaits::begin_warm_up(std::string_view model) {
  std::vector<std::shared_ptr<Wait>> orders;
  for (const Entry* entry : entries_) {
    if (entry->wait_ && !entry->is_warm_up_) orders.push_back(entry->wait_);
  }
  return {*this, make_named_wait(fmt::format("{} (warming up)", model), orders),
          /*is_warm_up=*/true};
}

std::optional<Error> LoadWaits::hold_up(Wait& order, std::string_view model) const {
  // Only the innermost is sure to be a part of the load that the order waits for.
  if (entries_.empty() || !entries_.back()->is_warm_up_) return {};
  const std::optional<std::string> cycle = wait_unless_cycle(order, *entries_.back()->wait_);
  if (!cycle) return {};
  return Error(
      Code::kUnavailable,
      fmt::format("loading or unloading '{}' would wait for ever, since it is being loaded "
                  "already, and that closes the cycle {}. Break the cycle",
                  model, *cycle));
}

}  // namespace ingot::server
