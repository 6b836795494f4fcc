#include "server/backends/python/nested_calls.h"

#include <utility>

#include "core/fail.h"

namespace ingot::server {
namespace {

/// The most that waits for a model that reads a stream more slowly than it comes.
constexpr std::size_t kMostUnreadBytes = 256 << 20;

std::size_t weight_of(const Answer& answer) {
  // What even an empty reply costs the worker.
  std::size_t bytes = 1024;
  for (const auto& [name, tensor] : answer.outputs) {
    bytes += tensor.byte_size();
    if (tensor.dtype() != DType::kBytes) continue;
    for (const std::string_view text : tensor.elements<std::string_view>()) bytes += text.size();
  }
  return bytes;
}

}  // namespace

void NestedCalls::start(std::uint64_t query, Service& service, Call call, const Origin& origin) {
  if (const std::lock_guard lock(mutex_); !open_.try_emplace(query).second) {
    fail(Code::kInternal, "the query number {} is in use", query);
  }
  call.output_memory = loans_->arena();
  const CancellationToken token = start_call(
      service, std::move(call), origin,
      [self = shared_from_this(), query](Answer answer) { self->reply(query, std::move(answer)); });
  if (const std::lock_guard lock(mutex_); open_.contains(query)) {
    open_.at(query).token = token;
    return;
  }
  // It was answered already, or abandoned before there was a token to cancel.
  token.cancel();
}

void NestedCalls::cancel(std::uint64_t query) {
  std::optional<CancellationToken> token;
  if (const std::lock_guard lock(mutex_); open_.contains(query)) token = open_.at(query).token;
  if (token) token->cancel();
}

void NestedCalls::note_taken(std::uint64_t query, std::uint64_t count) {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(query);
  if (found == open_.end()) return;
  for (Open& open = found->second; count > 0 && !open.unread.empty(); --count) {
    open.backlog -= open.unread.front();
    open.unread.pop_front();
  }
}

void NestedCalls::cancel_all() {
  std::unique_lock lock(mutex_);
  const auto all = std::exchange(open_, {});
  lock.unlock();
  for (const auto& [query, open] : all) {
    if (open.token) open.token->cancel();
  }
}

void NestedCalls::reply(std::uint64_t query, Answer answer) {
  Frame frame = Frame::reply(query);
  try {
    if (!admit(query, answer)) return;
    if (answer.error) frame.error(*answer.error);
    frame.begin_array("outputs");
    for (const auto& [name, tensor] : answer.outputs) loans_->put(frame, name, tensor);
    frame.end_array().parameters(answer.parameters);
    if (!answer.final) frame.value("more", true);
  } catch (...) {
    loans_->revoke(frame);
    abandon(query);
    frame = Frame::reply(query);
    frame.error(current_error());
  }
  // So that a block is free as soon as the worker has done with it.
  answer.outputs.clear();
  replies_->send(std::move(frame));
}

bool NestedCalls::admit(std::uint64_t query, const Answer& answer) {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(query);
  if (found == open_.end()) return false;
  if (answer.final) {
    open_.erase(found);
    return true;
  }
  Open& open = found->second;
  if (open.backlog > kMostUnreadBytes) {
    fail(Code::kUnavailable,
         "the call was cancelled, since {} of its responses, of {} bytes, were waiting to be read. "
         "Read them as they come, or have the model that sends them slow down",
         open.unread.size(), open.backlog);
  }
  open.backlog += open.unread.emplace_back(weight_of(answer));
  return true;
}

void NestedCalls::abandon(std::uint64_t query) {
  std::unique_lock lock(mutex_);
  const auto open = open_.extract(query);
  lock.unlock();
  if (!open.empty() && open.mapped().token) open.mapped().token->cancel();
}

}  // namespace ingot::server
