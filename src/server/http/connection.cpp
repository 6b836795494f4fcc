#include "server/http/connection.h"

#include <fmt/format.h>

#include <algorithm>
#include <boost/asio/post.hpp>
#include <cstring>
#include <iterator>
#include <tuple>
#include <utility>

#include "core/log.h"

namespace ingot::server {
namespace {

using boost::system::error_code;
using std::chrono::seconds;

constexpr std::size_t kUsualInputSize = 64 << 10;
/// Less of a request than this does not put off the idle limit, so trickling does not evade it.
constexpr std::size_t kLeastProgress = 64 << 10;
/// Some clients read no response before they have sent a request. One that is over the limit of
/// connections gets this long to begin it.
constexpr auto kAdmissionGrace = seconds(1);
/// How long a client that is being turned away may be silent, and how long it may go on sending.
constexpr auto kLingerSilence = seconds(5);
constexpr auto kLingerTime = seconds(30);

constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
constexpr std::string_view kChunkEnd = "\r\n";
constexpr std::string_view kLastChunk = "0\r\n\r\n";

HttpResponse too_many_connections(const Limits& limits) {
  return error_response(503, fmt::format("the server has reached its limit of {} connections. Try "
                                         "again later, or raise --max-connections",
                                         limits.max_connections));
}

HttpResponse too_slow(const Limits& limits) {
  return error_response(
      408,
      fmt::format("the request came too slowly: neither its end nor another {} bytes within {} "
                  "seconds. Send it faster, or raise --idle-timeout-secs",
                  kLeastProgress, std::chrono::duration<double>(limits.idle_timeout).count()));
}

}  // namespace

Connection::Connection(std::shared_ptr<asio::io_context> context, Socket socket, Site& site,
                       Set& open)
    : context_(std::move(context)),
      socket_(std::move(socket)),
      timer_(context_->get_executor()),
      site_(site),
      open_(open),
      share_(site.budget),
      parser_(site.limits, share_, site.wants_body),
      // More than the parser ever leaves unused, so a full buffer always lets it move on.
      input_size_(std::max(kUsualInputSize, 2 * site.limits.max_header_size)),
      input_(std::make_unique_for_overwrite<char[]>(input_size_)),
      unparsed_(input_.get(), 0),
      events_(site.limits.max_stream_backlog) {
  if (site.tls) tls_ = site.tls(socket_);
}

template <typename Task>
void Connection::post(Task task) {
  // Weakly, or a context that has stopped and this would keep each other alive.
  asio::post(context_->get_executor(), [weak = weak_from_this(), task = std::move(task)]() mutable {
    const std::shared_ptr<Connection> self = weak.lock();
    if (self && self->state_ != State::kClosed) task(*self);
  });
}

void Connection::start() {
  open_.insert(this);
  admit();
  // If this fails the socket is dead, and the first read will say so.
  error_code ignored;
  std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  if (tls_) {
    state_ = State::kHandshaking;
    tls_->handshake([self = shared_from_this()](const error_code& error, std::size_t) {
      self->on_handshake(error);
    });
  } else {
    read();
  }
  watch_clock();
}

void Connection::on_handshake(const error_code& error) {
  if (state_ == State::kClosed) return;
  last_progress_ = Clock::now();
  if (!error) {
    state_ = State::kReading;
    encrypted_ = true;
    watch_clock();
    read();
  } else if (is_plain_http(error)) {
    refuse(error_response(400, "this port expects TLS. Call it with https://"));
  } else {
    log::debug("a TLS handshake failed: {}", error.message());
    linger();
  }
}

bool Connection::admit() {
  if (admitted_) return true;
  std::size_t count = site_.admitted;
  while (!admitted_ && count < site_.limits.max_connections) {
    admitted_ = site_.admitted.compare_exchange_weak(count, count + 1);
  }
  return admitted_;
}

void Connection::drain(Clock::time_point deadline) {
  reusable_ = false;
  close_by(deadline);
  // Posted, so that a read that has already finished is seen first.
  post([](Connection& self) {
    error_code ignored;
    const bool idle = self.state_ == State::kReading && !self.parser_.started() &&
                      self.socket_.available(ignored) == 0;
    if (idle || self.state_ == State::kHandshaking) self.close();
  });
}

void Connection::read() {
  if (read_pending_ || state_ == State::kClosed || cancellation_.cancelled()) return;
  const std::size_t kept = unparsed_.size();
  // Pipelined requests have filled the buffer; resume() will empty it.
  if (kept == input_size_) return;
  std::memmove(input_.get(), unparsed_.data(), kept);
  unparsed_ = {input_.get(), kept};
  read_pending_ = true;
  const asio::mutable_buffer room(input_.get() + kept, input_size_ - kept);
  if (encrypted_) {
    tls_->async_read_some(room,
                          [self = shared_from_this()](const error_code& error, std::size_t size) {
                            // Once TLS has been shut down it fails whatever comes. The socket will
                            // tell the truth.
                            self->on_read(self->encrypted_ ? error : error_code(), size);
                          });
  } else {
    socket_.async_read_some(room,
                            [self = shared_from_this()](const error_code& error, std::size_t size) {
                              self->on_read(error, size);
                            });
  }
}

void Connection::on_read(const error_code& error, std::size_t size) {
  read_pending_ = false;
  if (error) {
    cancellation_.cancel();
    reusable_ = false;
    // A client that has closed only its sending side may still take the answer.
    if (state_ != State::kHandling && state_ != State::kWriting) close();
    return;
  }
  if (state_ == State::kLingering) {
    last_progress_ = Clock::now();
  } else {
    unparsed_ = {unparsed_.data(), unparsed_.size() + size};
  }
  if (state_ == State::kReading) {
    if (parser_.started()) note_arrival(size);
    parse();
  }
  read();
}

void Connection::note_arrival(std::size_t size) {
  arrived_since_progress_ += size;
  if (arrived_since_progress_ < kLeastProgress) return;
  arrived_since_progress_ = 0;
  last_progress_ = Clock::now();
}

void Connection::parse() {
  if (unparsed_.empty()) return;
  if (!admit()) {
    refuse(too_many_connections(site_.limits));
    return;
  }
  const bool had_started = parser_.started();
  if (!had_started) first_byte_ = Clock::now();
  RequestParser::Event event{};
  try {
    event = parser_.parse(unparsed_);
  } catch (...) {
    refuse(error_response(current_error()));
    return;
  }
  if (!had_started && parser_.started()) {
    last_progress_ = first_byte_;
    arrived_since_progress_ = 0;
  }
  switch (event) {
    case RequestParser::Event::kNeedMore:
      break;
    case RequestParser::Event::kContinue:
      add_output(kContinue.data(), kContinue.size());
      write(&Connection::resume);
      break;
    case RequestParser::Event::kRefusal:
      refuse(parser_.take_refusal());
      break;
    case RequestParser::Event::kRequest:
      handle_request();
  }
}

void Connection::handle_request() {
  form_ = parser_.response_form();
  HttpRequest request = parser_.take_request();
  request.loopback = site_.loopback;
  request.first_byte = first_byte_;
  state_ = State::kHandling;
  site_.handler(std::move(request), shared_from_this());
}

void Connection::refuse(HttpResponse response) {
  parser_.abandon();
  share_.clear();
  refused_ = true;
  form_ = {};
  write_response(std::move(response));
}

void Connection::respond(HttpResponse response) {
  // tritonclient does not decompress errors.
  if (form_.coding != Coding::kIdentity && response.compressible && response.status == 200) {
    try {
      response = compressed(std::move(response), form_.coding);
    } catch (...) {
      response = error_response(current_error());
    }
  }
  post([response = std::move(response)](Connection& self) mutable {
    self.write_response(std::move(response));
  });
}

void Connection::write_response(HttpResponse response) {
  response_ = std::move(response);
  form_.keep_alive &= reusable_ && !site_.retiring;
  write_head(head_, response_, form_.keep_alive);
  add_output(head_.data(), head_.size());
  if (!form_.head_only) {
    add_output(response_.text.data(), response_.text.size());
    for (const Tensor& tensor : response_.binary) add_output(tensor.data(), tensor.byte_size());
  }
  write(&Connection::on_response_sent);
}

void Connection::send_event(std::string data) {
  std::call_once(watched_, [this] {
    watch_.emplace(cancellation_, site_.limits.max_stream_backlog,
                   [this] { return events_.backlog(); });
  });
  pass_on(events_.add(data));
}

void Connection::end_events() { pass_on(events_.end()); }

void Connection::pass_on(EventBuffer::Duty duty) {
  if (duty == EventBuffer::Duty::kWrite) {
    post([](Connection& self) { self.write_events(); });
  } else if (duty == EventBuffer::Duty::kClose) {
    cancellation_.cancel();
    post([](Connection& self) {
      log::warning(
          "closed a stream of events whose reader fell {} bytes behind. To allow more, raise "
          "--max-stream-backlog",
          self.site_.limits.max_stream_backlog);
      self.close();
    });
  }
}

void Connection::write_events() {
  state_ = State::kHandling;
  std::optional<EventBuffer::Events> events = events_.take();
  if (!events) return;

  head_.clear();
  if (!std::exchange(streaming_, true)) {
    form_.keep_alive &= reusable_ && !site_.retiring && form_.chunked;
    write_events_head(head_, form_);
  }
  std::string& text = response_.text = std::move(events->text);
  if (form_.chunked) {
    if (!text.empty()) {
      fmt::format_to(std::back_inserter(head_), "{:x}\r\n", text.size());
      text += kChunkEnd;
    }
    if (events->last) text += kLastChunk;
  }
  add_output(head_.data(), head_.size());
  add_output(text.data(), text.size());
  write(events->last ? &Connection::on_response_sent : &Connection::write_events);
}

void Connection::add_output(const void* bytes, std::size_t size) {
  if (size > 0) output_.emplace_back(bytes, size);
}

void Connection::write(Step next) {
  state_ = State::kWriting;
  unsent_ = output_;
  write_some(next);
}

void Connection::write_some(Step next) {
  last_progress_ = Clock::now();
  auto on_done = [self = shared_from_this(), next](const error_code& error, std::size_t size) {
    if (error) self->close();
    if (self->state_ != State::kClosed) self->on_written(size, next);
  };
  const std::span<const asio::const_buffer> buffers = unsent_;
  if (encrypted_) {
    tls_->async_write_some(buffers, std::move(on_done));
  } else {
    socket_.async_write_some(buffers, std::move(on_done));
  }
}

void Connection::on_written(std::size_t size, Step next) {
  for (; !unsent_.empty() && size >= unsent_.front().size(); unsent_ = unsent_.subspan(1)) {
    size -= unsent_.front().size();
  }
  if (unsent_.empty()) {
    output_.clear();
    (this->*next)();
  } else {
    unsent_.front() += size;
    write_some(next);
  }
}

void Connection::on_response_sent() {
  // Assigning an empty response would leave the string its memory.
  std::exchange(response_, {});
  share_.clear();
  streaming_ = false;
  if (form_.keep_alive && reusable_) {
    resume();
  } else if (std::exchange(encrypted_, false)) {
    tls_->shut_down([self = shared_from_this()](const error_code&, std::size_t) {
      if (self->state_ != State::kClosed) self->hang_up();
    });
  } else {
    hang_up();
  }
}

void Connection::resume() {
  if (cancellation_.cancelled()) {
    close();
    return;
  }
  state_ = State::kReading;
  parse();
  read();
}

void Connection::close_by(Clock::time_point deadline) {
  deadline_ = std::min(deadline_, deadline);
  watch_clock();
}

Clock::time_point Connection::expiry() const {
  std::chrono::microseconds patience = site_.limits.idle_timeout;
  if (state_ == State::kLingering) {
    patience = kLingerSilence;
  } else if (!admitted_) {
    patience = state_ == State::kReading ? kAdmissionGrace : kLingerSilence;
  }
  const Clock::time_point idle_since = state_ == State::kHandling ? Clock::now() : last_progress_;
  return std::min(deadline_, deadline_after(idle_since, patience));
}

/// Progress only notes the time. Setting the timer again for each would cost a system call.
void Connection::watch_clock() {
  timer_.expires_at(expiry());
  timer_.async_wait([this, self = shared_from_this()](const error_code& error) {
    if (error || state_ == State::kClosed) return;
    if (expiry() <= Clock::now()) on_expiry();
    if (state_ != State::kClosed) watch_clock();
  });
}

void Connection::on_expiry() {
  const bool can_answer = state_ == State::kReading && Clock::now() < deadline_;
  if (can_answer && !admitted_) {
    if (!admit()) refuse(too_many_connections(site_.limits));
  } else if (can_answer && parser_.started()) {
    deadline_ = std::min(deadline_, Clock::now() + kLingerSilence);
    refuse(too_slow(site_.limits));
  } else {
    close();
  }
}

void Connection::hang_up() {
  if ((refused_ || !unparsed_.empty()) && !cancellation_.cancelled()) {
    linger();
  } else {
    close();
  }
}

/// Closing while the client still sends would reset the connection and lose the last words.
void Connection::linger() {
  state_ = State::kLingering;
  error_code ignored;
  std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
  close_by(Clock::now() + kLingerTime);
  unparsed_.remove_prefix(unparsed_.size());
  read();
}

void Connection::close() {
  if (std::exchange(state_, State::kClosed) == State::kClosed) return;
  cancellation_.cancel();
  parser_.abandon();
  share_.clear();
  open_.erase(this);
  if (admitted_) --site_.admitted;
  --site_.sockets;
  timer_.cancel();
  error_code ignored;
  // A reset, since an HTTP/1.0 client would take an orderly close for the end of its events.
  if (streaming_) std::ignore = socket_.set_option(Socket::linger(true, 0), ignored);
  std::ignore = socket_.close(ignored);
}

}  // namespace ingot::server
