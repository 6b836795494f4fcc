#include "server/grpc/generic_call.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>
#include <google/protobuf/message_lite.h>
#include <grpcpp/support/proto_buffer_reader.h>

#include <type_traits>
#include <utility>

#include "core/fail.h"
#include "server/grpc/field_limit.h"
#include "server/observability/trace.h"
#include "server/protocol/compression.h"

namespace ingot::server::rpc {
namespace {

std::string_view view_of(const grpc::string_ref& text) { return {text.data(), text.size()}; }

bool is_compressed(const grpc::ByteBuffer& buffer) {
  // Only the C buffer, which is the class's one member, tells.
  static_assert(std::is_standard_layout_v<grpc::ByteBuffer> &&
                sizeof(grpc::ByteBuffer) == sizeof(void*));
  const auto* raw = *reinterpret_cast<const grpc_byte_buffer* const*>(&buffer);
  return raw->data.raw.compression != GRPC_COMPRESS_NONE;
}

Status too_large(std::string_view size, std::size_t limit) {
  return {StatusCode::kResourceExhausted,
          fmt::format("the message {} the limit of {} bytes. Send less, or raise "
                      "--grpc-max-message-size",
                      size, limit)};
}

/// gRPC would inflate the whole message before it looked at the size, so it is told not to.
std::string inflate(const grpc::ByteBuffer& buffer, std::size_t limit) {
  std::vector<grpc::Slice> slices;
  buffer.Dump(&slices);
  std::string text;
  const auto append = [&](std::string_view piece) {
    if (piece.size() > limit - text.size()) throw too_large("inflates beyond", limit);
    text += piece;
    return true;
  };
  try {
    Decompressor decompressor;
    for (const grpc::Slice& slice : slices) {
      decompressor.feed({reinterpret_cast<const char*>(slice.begin()), slice.size()}, append);
    }
    decompressor.finish();
  } catch (const Error&) {
    fail(Code::kInvalidArgument, "the message is not compressed as its grpc-encoding says");
  }
  return text;
}

class Received final : public Incoming {
 public:
  /// Empties `buffer`.
  Received(grpc::ByteBuffer& buffer, std::size_t limit) {
    buffer_.Swap(&buffer);
    if (buffer_.Length() > limit) {
      throw too_large(fmt::format("has {} bytes, which exceeds", buffer_.Length()), limit);
    }
    if (is_compressed(buffer_)) inflated_ = inflate(buffer_, limit);
  }

  [[nodiscard]] std::size_t size() const override {
    return inflated_ ? inflated_->size() : buffer_.Length();
  }

  void parse_into(google::protobuf::MessageLite& message) const override {
    if (size() > kMaxFields) read([&](auto& bytes) { check_field_count(bytes, message); });
    if (read([&](auto& bytes) { return message.ParseFromZeroCopyStream(&bytes); })) return;
    fail(Code::kInvalidArgument, "the message is not a valid {}, or has a string that is not UTF-8",
         message.GetTypeName());
  }

 private:
  /// Calls `use` with a stream of the message's bytes.
  template <typename Use>
  std::invoke_result_t<Use, grpc::ProtoBufferReader&> read(Use use) const {
    if (inflated_) {
      google::protobuf::io::ArrayInputStream bytes(inflated_->data(), static_cast<int>(size()));
      return use(bytes);
    }
    grpc::ProtoBufferReader bytes(&buffer_);
    return use(bytes);
  }

  mutable grpc::ByteBuffer buffer_;
  std::optional<std::string> inflated_;
};

grpc::ByteBuffer buffer_of(Outgoing& message) {
  std::vector<grpc::Slice> slices;
  slices.reserve(2 * message.inserts.size() + 1);
  std::size_t done = 0;
  for (auto& [offset, tensor] : message.inserts) {
    slices.emplace_back(message.bytes.data() + done, offset - done);
    done = offset;
    auto* kept = new Tensor(std::move(tensor));
    slices.emplace_back(
        kept->data(), kept->byte_size(), [](void* owner) { delete static_cast<Tensor*>(owner); },
        kept);
  }
  slices.emplace_back(message.bytes.data() + done, message.bytes.size() - done);
  return {slices.data(), slices.size()};
}

grpc::Status to_grpc(const Status& status) {
  return {static_cast<grpc::StatusCode>(status.code), status.message};
}

}  // namespace

void GenericCall::guarded(const auto& action) {
  try {
    if (!ended_) action();
  } catch (...) {
    finish(current_status(), {});
  }
  if (ended_) handler_.reset();
}

void GenericCall::await_client(grpc::AsyncGenericService& service,
                               grpc::ServerCompletionQueue& queue) {
  context_.AsyncNotifyWhenDone(is_done_.tag());
  service.RequestCall(&context_, &stream_, &queue, &queue, client_came_.tag());
}

void GenericCall::run(const std::function<void()>& task) { guarded(task); }

void GenericCall::tick(Clock::time_point now) {
  const auto overdue = [&](const std::optional<Clock::time_point>& since) {
    return since && now - *since > limits_.idle_timeout;
  };
  if (overdue(writing_since_)) {
    abort({StatusCode::kDeadlineExceeded,
           "the client has not taken a response within --idle-timeout-secs"});
  } else if (handler_ && !handler_->reads_a_stream() && overdue(reading_since_)) {
    abort(
        {StatusCode::kDeadlineExceeded, "the request has not arrived within --idle-timeout-secs"});
  }
  guarded([&] { handler_->on_tick(); });
}

void GenericCall::drain() {
  guarded([&] { handler_->on_drain(); });
}

std::optional<std::string_view> GenericCall::header(std::string_view name) const {
  if (name == "host") return context_.host();
  const auto& metadata = context_.client_metadata();
  const auto found = metadata.find({name.data(), name.size()});
  if (found == metadata.end()) return {};
  return view_of(found->second);
}

std::vector<Call::Header> GenericCall::headers() const {
  std::vector<Header> all;
  all.reserve(context_.client_metadata().size());
  for (const auto& [name, value] : context_.client_metadata()) {
    all.emplace_back(view_of(name), view_of(value));
  }
  return all;
}

Clock::time_point GenericCall::deadline() const {
  const gpr_timespec deadline = context_.raw_deadline();
  if (gpr_time_cmp(deadline, gpr_inf_future(deadline.clock_type)) == 0) {
    return Clock::time_point::max();
  }
  // A client may allow for millennia, which a count of nanoseconds cannot hold.
  const gpr_timespec left = gpr_time_sub(deadline, gpr_now(deadline.clock_type));
  const std::chrono::seconds seconds(left.tv_sec);
  if (seconds > std::chrono::years(100)) return Clock::time_point::max();
  return Clock::now() + seconds + std::chrono::nanoseconds(left.tv_nsec);
}

void GenericCall::read() {
  if (ended_ || reading_since_ || half_closed_) return;
  reading_since_ = Clock::now();
  stream_.Read(&received_, was_read_.tag());
}

void GenericCall::write(Outgoing message) {
  if (ended_) return;
  unwritten_ += message.size();
  queue_.push_back(std::move(message));
  send_next();
}

void GenericCall::finish(Status status, std::optional<Outgoing> last) {
  if (ended_) return;
  // A queue may notice the deadline before gRPC does, and UNAVAILABLE would invite a retry.
  if (status.code == StatusCode::kUnavailable && deadline() <= Clock::now()) {
    status.code = StatusCode::kDeadlineExceeded;
  }
  status_ = std::move(status);
  if (last) write(std::move(*last));
  ended_ = true;
  send_next();
}

void GenericCall::abort(const Status& status) {
  ended_ = closed_ = true;
  queue_.clear();
  grpc_call_cancel_with_status(context_.c_call(), static_cast<grpc_status_code>(status.code),
                               status.message.c_str(), nullptr);
}

void GenericCall::send_next() {
  if (closed_ || writing_since_ || (queue_.empty() && !status_)) return;
  if (queue_.empty()) {
    closed_ = true;
    writing_since_ = Clock::now();
    stream_.Finish(to_grpc(*status_), was_written_.tag());
    return;
  }

  Outgoing message = std::move(queue_.front());
  queue_.pop_front();
  size_in_writing_ = message.size();
  const grpc::ByteBuffer buffer = buffer_of(message);
  writing_since_ = Clock::now();
  trace_in_writing_ = std::move(message.trace);
  if (trace_in_writing_) trace_in_writing_->mark("GRPC_SEND_START", *writing_since_);

  grpc::WriteOptions options;
  if (queue_.empty() && status_ && status_->code == StatusCode::kOk) {
    closed_ = true;
    stream_.WriteAndFinish(buffer, options, grpc::Status::OK, was_written_.tag());
    return;
  }
  // Messages that wait together share a system call. The first carries the headers, and would never
  // complete if it were held back.
  if (std::exchange(has_written_, true) && !queue_.empty()) options.set_buffer_hint();
  stream_.Write(buffer, options, was_written_.tag());
}

void GenericCall::on_client(bool ok) {
  if (!ok) {  // The server has shut down, and on_done() will not be called.
    owner_.release(*this);
    return;
  }
  has_client_ = true;
  guarded([&] {
    handler_ = owner_.admit(*this);
    read();
  });
}

void GenericCall::on_read(bool ok) {
  const Clock::time_point awaited = *std::exchange(reading_since_, std::nullopt);
  half_closed_ = !ok;
  guarded([&] {
    if (half_closed_) {
      handler_->on_half_close();
      return;
    }
    Received message(received_, limits_.max_body_size);
    message.awaited = awaited;
    message.arrived = Clock::now();
    handler_->on_message(message);
  });
  release_if_over();
}

void GenericCall::on_written(bool ok) {
  writing_since_.reset();
  unwritten_ -= std::exchange(size_in_writing_, 0);
  if (const auto trace = std::move(trace_in_writing_)) trace->mark("GRPC_SEND_END", Clock::now());
  if (!ok) abort({StatusCode::kCancelled, "a response could not be sent"});
  send_next();
  guarded([&] { handler_->on_written(); });
  release_if_over();
}

void GenericCall::on_done(bool) {
  ended_ = closed_ = done_ = true;
  handler_.reset();
  release_if_over();
}

void GenericCall::release_if_over() {
  if (done_ && !reading_since_ && !writing_since_) owner_.release(*this);
}

}  // namespace ingot::server::rpc
