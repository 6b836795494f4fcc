#pragma once

#include <boost/intrusive/set.hpp>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "server/request.h"
#include "server/scheduling/batch_policy.h"
#include "server/scheduling/executor.h"
#include "server/scheduling/split_request.h"

namespace ingot::server {

/// Jobs that will never run, and why. Their sinks may do anything, so fail them with no lock held.
using Refusals = std::vector<std::pair<Job, Error>>;

/// The requests that wait for one model, and every rule of a BatchPolicy about which run when.
///
/// Requests that can share a batch form a group. A group is either ready to run or still gathering
/// company. The cost of a call grows with the requests that it returns or refuses, and only by a
/// logarithm with those that stay. Use it from one thread at a time.
class BatchQueue {
 public:
  /// Reads the time from `clock`, but only if a delay, a timeout or a deadline calls for it.
  BatchQueue(BatchPolicy policy, const Executor& clock);

  void push(Job&& job, Refusals& refusals);
  /// Empty if no request that is still wanted is ready. It ends before the first that `admits`
  /// turns down, which stays in the queue.
  [[nodiscard]] std::vector<Job> take_batch(Refusals& refusals,
                                            const std::function<bool(const Request&)>& admits);
  /// Acts on the delays, timeouts and deadlines that have run out.
  void catch_up(Refusals& refusals);
  /// Takes out every request, for the caller to fail.
  [[nodiscard]] std::vector<Job> take_all();
  /// From now on, every group is ready.
  void stop_gathering();

  [[nodiscard]] bool has_ready() const { return !ready_.empty(); }
  /// When catch_up() next has something to do.
  [[nodiscard]] Clock::time_point next_due() const;
  /// How many requests have yet to start.
  [[nodiscard]] std::size_t waiting() const { return waiting_; }

 private:
  static constexpr Clock::time_point kAtOnce = Clock::time_point::min();
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  /// Leaves its Index when destroyed.
  using Indexed =
      boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;

  /// Orders objects that live elsewhere by one of their members, and allocates nothing.
  template <typename T, auto kKey>
  struct Index {
    struct Less {
      bool operator()(const T& a, const T& b) const { return a.*kKey < b.*kKey; }
    };
    using Type = boost::intrusive::multiset<T, boost::intrusive::compare<Less>,
                                            boost::intrusive::constant_time_size<false>>;
  };

  /// The least runs first.
  struct Rank {
    std::uint64_t priority = 0;
    /// Its timeout has run out, and the policy is to delay it.
    bool late = false;
    std::uint64_t arrival = 0;

    auto operator<=>(const Rank&) const = default;
  };

  /// For each input, its number of axes (0 if it is left out) and all extents but the first. Empty
  /// for requests that run alone.
  using RowShapes = std::vector<std::int64_t>;

  struct Group;

  struct Entry : Indexed {
    explicit Entry(Job&& job) : work(std::move(job)) {}

    [[nodiscard]] const Request& request() const;
    [[nodiscard]] SplitRequest* split() const;

    std::variant<Job, std::shared_ptr<SplitRequest>> work;
    Group* group = nullptr;
    Rank rank;
    /// Those that are in no batch yet.
    std::int64_t rows = 0;
    bool started = false;
    Clock::time_point delay_end = kAtOnce;
    /// The earlier of its deadline and the end of its timeout.
    Clock::time_point expiry = kNever;
  };

  struct Group : Indexed {
    /// Its key in `groups_`.
    const RowShapes* shapes = nullptr;
    std::map<Rank, Entry> entries;
    std::int64_t rows = 0;
    // Both as of the last refile().
    Rank first;
    Clock::time_point start = kNever;
  };

  /// A group's next batch: how many of its first entries, and when at the latest.
  struct Plan {
    std::size_t count = 0;
    Clock::time_point start = kAtOnce;
  };

  struct Limit {
    std::int64_t rows_waiting;
    std::int64_t rows_allowed;
    std::string_view setting;
  };

  [[nodiscard]] std::optional<Limit> exceeded_limit(std::uint64_t priority,
                                                    std::int64_t rows) const;
  void make_room(Refusals& refusals);
  Group& group_for(const Request& request, bool joinable);
  void count_rows(Entry& entry, std::int64_t change);
  void set_expiry(Entry& entry, Clock::time_point timeout_end);
  void expire(Entry& entry, Refusals& refusals);

  [[nodiscard]] std::int64_t preferred_size(std::int64_t rows) const;
  [[nodiscard]] Plan plan(const Group& group) const;
  /// Due after any change to a group's entries. It may destroy an empty group.
  void refile(Group& group);
  /// Looks no further than the entry that takes those kept past `rows`. Says whether it found any.
  bool drop_unwanted(Group& group, std::int64_t rows, Refusals& refusals);
  /// Destroys the entry if it has no other rows.
  Job take(Entry& entry, std::int64_t rows);

  const BatchPolicy policy_;
  const Executor& clock_;
  /// When the clock was last read.
  Clock::time_point now_ = kAtOnce;
  bool gathers_;

  std::map<RowShapes, Group> groups_;
  Index<Group, &Group::first>::Type ready_;
  Index<Group, &Group::start>::Type gathering_;
  Index<Entry, &Entry::expiry>::Type expiring_;

  std::uint64_t arrivals_ = 0;
  std::size_t waiting_ = 0;
  std::int64_t rows_ = 0;
  /// Only for priorities that have a request, and a limit below the overall one.
  std::map<std::uint64_t, std::int64_t> rows_by_priority_;
  Clock::time_point next_sweep_ = kAtOnce;
  /// Kept for its memory.
  RowShapes shapes_;
};

}  // namespace ingot::server
