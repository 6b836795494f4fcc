#include "server/scheduling/hosts.h"

#include <algorithm>
#include <utility>

#include "server/scheduling/host.h"

namespace ingot::server {
namespace {

/// For a thread to return from an interrupted batch, or from a finalizer that was out of time.
constexpr std::chrono::seconds kGrace(2);

}  // namespace

std::shared_ptr<Host> Hosts::open(const Model& model, std::size_t instances) {
  auto host = std::make_shared<Host>(model, instances, alarms_);
  const std::lock_guard lock(mutex_);
  std::erase_if(hosts_, [](const std::shared_ptr<Host>& earlier) {
    if (!earlier->has_ended()) return false;
    earlier->join(Clock::now(), Clock::now(), nullptr);
    return true;
  });
  hosts_.push_back(host);
  return {host.get(), [host](Host*) { host->close(); }};
}

bool Hosts::warm_up_here() const { return std::ranges::any_of(all(), &Host::rehearses_here); }

bool Hosts::any_is_busy() const { return std::ranges::any_of(all(), &Host::is_busy); }

void Hosts::interrupt_busy() {
  // All are judged first, since interrupting a callee answers its caller.
  std::vector<std::shared_ptr<Host>> busy = all();
  std::erase_if(busy, [](const std::shared_ptr<Host>& host) { return !host->is_busy(); });
  for (const std::shared_ptr<Host>& host : busy) host->interrupt();
}

void Hosts::close(std::chrono::milliseconds patience,
                  const std::shared_ptr<const void>& surroundings) {
  interrupt_busy();
  std::unique_lock lock(mutex_);
  const std::vector<std::shared_ptr<Host>> closing = std::exchange(hosts_, {});
  lock.unlock();
  for (const std::shared_ptr<Host>& host : closing) host->close();
  const Clock::time_point soon = Clock::now() + kGrace;
  for (const std::shared_ptr<Host>& host : closing) {
    host->join(soon, deadline_after(soon, patience), surroundings);
  }
}

std::vector<std::shared_ptr<Host>> Hosts::all() const {
  const std::lock_guard lock(mutex_);
  return hosts_;
}

}  // namespace ingot::server
