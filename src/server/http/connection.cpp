#include "server/http/connection.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <boost/asio/write.hpp>
#include <cstring>
#include <tuple>
#include <utility>

namespace ingot::server {
namespace {

using boost::system::error_code;

/// More than the parser ever leaves unused, so a full buffer always lets it move on.
constexpr std::size_t kInputSize = 2 * kMaxHeaderSize;
constexpr std::size_t kLargestWrite = 1 << 20;
constexpr auto kLingerTime = std::chrono::seconds(5);
constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";

}  // namespace

Connection::Connection(Socket socket, const Repository& repository, const HttpOptions& options,
                       Set& open)
    : work_(socket.get_executor()),
      socket_(std::move(socket)),
      timer_(work_.get_executor()),
      repository_(repository),
      options_(options),
      open_(open),
      parser_(options.max_body_size),
      input_(std::make_unique_for_overwrite<char[]>(kInputSize)),
      unparsed_(input_.get(), 0) {}

void Connection::start() {
  open_.insert(this);
  // If this fails the socket is dead, and the first read will say so.
  error_code ignored;
  std::ignore = socket_.set_option(asio::ip::tcp::no_delay(true), ignored);
  watch_clock();
  read();
}

void Connection::drain(Clock::time_point deadline) {
  keep_alive_ = false;
  close_by(deadline);
  // Posted, so that a read that has already finished is seen first.
  asio::post(work_.get_executor(), [this, self = shared_from_this()] {
    error_code ignored;
    if (state_ == State::kReading && !parser_.started() && socket_.available(ignored) == 0) close();
  });
}

void Connection::read() {
  if (read_pending_ || state_ == State::kClosed || cancellation_.cancelled()) return;
  const std::size_t kept = unparsed_.size();
  // Pipelined requests have filled the buffer; resume() will empty it.
  if (kept == kInputSize) return;
  std::memmove(input_.get(), unparsed_.data(), kept);
  unparsed_ = {input_.get(), kept};
  read_pending_ = true;
  socket_.async_read_some(asio::buffer(input_.get() + kept, kInputSize - kept),
                          [self = shared_from_this()](const error_code& error, std::size_t size) {
                            self->on_read(error, size);
                          });
}

void Connection::on_read(const error_code& error, std::size_t size) {
  read_pending_ = false;
  if (error) {
    cancellation_.cancel();
    keep_alive_ = false;
    // A client that has closed only its sending side may still take the answer.
    if (state_ != State::kHandling && state_ != State::kWriting) close();
    return;
  }
  if (state_ != State::kLingering) unparsed_ = {unparsed_.data(), unparsed_.size() + size};
  if (state_ == State::kReading) {
    last_progress_ = Clock::now();
    parse();
  }
  read();
}

void Connection::parse() {
  RequestParser::Event event{};
  try {
    event = parser_.parse(unparsed_);
  } catch (...) {
    refuse(error_response(current_error()));
    return;
  }
  switch (event) {
    case RequestParser::Event::kNeedMore:
      break;
    case RequestParser::Event::kContinue:
      output_.assign(1, asio::buffer(kContinue));
      write(&Connection::resume);
      break;
    case RequestParser::Event::kRefusal:
      refuse(parser_.take_refusal());
      break;
    case RequestParser::Event::kRequest: {
      keep_alive_ = keep_alive_ && parser_.keep_alive();
      HttpRequest request = parser_.take_request();
      head_only_ = request.method == "HEAD";
      state_ = State::kHandling;
      route(repository_, std::move(request), shared_from_this());
    }
  }
}

void Connection::refuse(HttpResponse response) {
  refused_ = true;
  keep_alive_ = head_only_ = false;
  write_response(std::move(response));
}

void Connection::respond(HttpResponse response) {
  asio::post(work_.get_executor(),
             [self = shared_from_this(), response = std::move(response)]() mutable {
               if (self->state_ == State::kHandling) self->write_response(std::move(response));
             });
}

void Connection::write_response(HttpResponse response) {
  response_ = std::move(response);
  write_head(head_, response_, keep_alive_);
  output_.assign(1, asio::buffer(head_));
  if (!head_only_) {
    output_.emplace_back(response_.json.data(), response_.json.size());
    for (const Tensor& tensor : response_.binary) {
      output_.emplace_back(tensor.data(), tensor.byte_size());
    }
  }
  write(&Connection::on_response_sent);
}

void Connection::write(void (Connection::*next)()) {
  state_ = State::kWriting;
  const auto on_progress = [this](const error_code& error, std::size_t) {
    last_progress_ = Clock::now();
    return error ? 0 : kLargestWrite;
  };
  asio::async_write(socket_, std::span<const asio::const_buffer>(output_), on_progress,
                    [this, self = shared_from_this(), next](const error_code& error, std::size_t) {
                      if (error) close();
                      if (state_ != State::kClosed) (this->*next)();
                    });
}

void Connection::on_response_sent() {
  // Assigning an empty response would leave the string its memory.
  std::exchange(response_, {});
  if (keep_alive_) {
    resume();
  } else if ((refused_ || !unparsed_.empty()) && !cancellation_.cancelled()) {
    // Closing while the client still sends would reset the connection and lose the response.
    state_ = State::kLingering;
    error_code ignored;
    std::ignore = socket_.shutdown(Socket::shutdown_send, ignored);
    close_by(Clock::now() + kLingerTime);
    unparsed_.remove_prefix(unparsed_.size());
    read();
  } else {
    close();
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
  const Clock::time_point idle_since = state_ == State::kHandling ? Clock::now() : last_progress_;
  return std::min(deadline_, idle_since + options_.idle_timeout);
}

/// Progress only notes the time. Setting the timer again for each would cost a system call.
void Connection::watch_clock() {
  timer_.expires_at(expiry());
  timer_.async_wait([this, self = shared_from_this()](const error_code& error) {
    if (error || state_ == State::kClosed) return;
    if (expiry() <= Clock::now()) {
      close();
    } else {
      watch_clock();
    }
  });
}

void Connection::close() {
  state_ = State::kClosed;
  cancellation_.cancel();
  open_.erase(this);
  timer_.cancel();
  error_code ignored;
  std::ignore = socket_.close(ignored);
}

}  // namespace ingot::server
