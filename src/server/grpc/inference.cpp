#include "server/grpc/inference.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "core/fail.h"
#include "server/grpc/infer_codec.h"
#include "server/protocol/slow_readers.h"

namespace ingot::server::rpc {
namespace {

using inference::ModelInferRequest;

/// A stream is not read while this many of its requests await their answers.
constexpr std::size_t kMaxUnanswered = 1024;

/// What a request keeps until its final response.
struct Exchange {
  ByteBudget::Share share;
  Courier courier;
  ReplyPlan plan;
};

/// Removes the parameter that asks for a flag-only final response, and returns its value.
bool take_wish_for_empty_final(Parameters& parameters) {
  const auto flag = parameters.extract("triton_enable_empty_final_response");
  return flag && as_flag(flag.key(), flag.mapped());
}

/// Builds the requests of one call, and cancels them when it ends with some unanswered.
class Requests {
 public:
  Requests(const Site& site, Call& call) : site_(site), call_(call), deadline_(call.deadline()) {
    if (!site.forwarded_headers.passes_any()) return;
    headers_ = call.headers();
    std::erase_if(headers_, [&](const Call::Header& header) {
      return !site.forwarded_headers.passes(header.first);
    });
  }

  Requests(const Requests&) = delete;
  Requests& operator=(const Requests&) = delete;

  ~Requests() {
    if (unanswered_ > 0) cancellation_.cancel();
  }

  [[nodiscard]] std::shared_ptr<const Model> find_model(const ModelInferRequest& message,
                                                        const Parameters& parameters) const {
    return site_.service.repository.find(message.model_name(), message.model_version(),
                                         [&] { return sequence_step_of(parameters); });
  }

  /// Runs the request. `respond(plan, request, response)` is called on any thread, and returns a
  /// task for the call's thread. The task for a final response must call count_answer().
  template <typename Respond>
  void start(const Incoming& incoming, const ModelInferRequest& message,
             std::shared_ptr<const Model> model, const Parameters& parameters,
             const Respond& respond) {
    ByteBudget::Share share(site_.service.request_bytes);
    share.grow(std::max(incoming.size(), size_of_contents(message)));

    RequestBuilder builder(site_.service, std::move(model), cancellation_);
    builder.set_id(message.id());
    builder.set_deadline(deadline_);
    for (const auto& [key, value] : parameters) builder.set_parameter(key, value);
    for (const auto& [name, value] : headers_) builder.forward_header(name, value);
    decode_tensors(message, builder);
    BuiltRequest built = std::move(builder).finish();

    if (const auto& trace = built.request.trace) {
      trace->mark("GRPC_WAITREAD_START", incoming.awaited);
      trace->mark("GRPC_WAITREAD_END", incoming.arrived);
    }
    auto exchange = std::make_shared<Exchange>(
        Exchange{std::move(share), call_.courier(), std::move(built.plan)});
    infer(std::move(built.request),
          [exchange = std::move(exchange), respond](const Request& request, Response response) {
            if (response.final) exchange->share.clear();
            exchange->courier.post(respond(exchange->plan, request, std::move(response)));
          });
    ++unanswered_;
  }

  [[nodiscard]] const CancellationToken& cancellation() const { return cancellation_; }
  void count_answer() { --unanswered_; }
  [[nodiscard]] std::size_t unanswered() const { return unanswered_; }

 private:
  const Site& site_;
  Call& call_;
  const Clock::time_point deadline_;
  const CancellationToken cancellation_;
  std::vector<Call::Header> headers_;
  std::size_t unanswered_ = 0;
};

/// `encode` gets the response as a Reply. Throws the response's error, if it has one.
Outgoing encode_response(const ReplyPlan& plan, const Request& request, Response& response,
                         const auto& encode) {
  if (response.error) throw Error(*response.error);
  const std::vector<ReplyOutput> outputs = plan.apply(request, std::move(response.outputs));
  Outgoing message = encode(Reply{request.model->name, std::to_string(request.model->version),
                                  request.id, response.parameters, outputs});
  message.trace = request.trace;
  return message;
}

class UnaryInfer final : public Handler {
 public:
  UnaryInfer(const Site& site, Call& call) : call_(call), requests_(site, call) {}

  void on_message(const Incoming& incoming) override {
    const auto message = incoming.as<ModelInferRequest>();
    Parameters parameters = decode_parameters(message);
    // Triton's C++ client sends it with every request.
    take_wish_for_empty_final(parameters);
    auto model = requests_.find_model(message, parameters);
    require_single_response(*model);
    requests_.start(incoming, message, std::move(model), parameters,
                    [this](const ReplyPlan& plan, const Request& request, Response response) {
                      Status status;
                      std::optional<Outgoing> reply;
                      try {
                        reply = encode_response(plan, request, response, encode_reply);
                      } catch (...) {
                        status = current_status();
                      }
                      return [this, status, reply = std::move(reply)]() mutable {
                        requests_.count_answer();
                        call_.finish(std::move(status), std::move(reply));
                      };
                    });
  }

 private:
  Call& call_;
  Requests requests_;
};

/// One response on a stream, ready to be sent.
struct Answer {
  /// Empty for a final flag that the client has not asked for.
  std::optional<Outgoing> message;
  /// Set if the message reports an error.
  std::optional<Status> failure;
  bool final = true;

  [[nodiscard]] std::size_t size() const { return message ? message->size() : 0; }
};

Answer failed_answer(const Error& error, std::string_view model, std::string_view version,
                     std::string_view id, bool final) {
  // Clients tell an error from a result by whether this text is empty.
  const std::string_view text = *error.what() != '\0' ? error.what() : name_of(error.code());
  return {encode_stream_reply({model, version, id, {}, {}}, final, text), status_of(error), final};
}

Answer answer_of(const ReplyPlan& plan, const Request& request, Response response,
                 bool wants_empty_final) {
  const bool final = response.final;
  const bool only_a_flag = request.model->decoupled && final && !response.error &&
                           response.outputs.empty() && response.parameters.empty();
  if (only_a_flag && !wants_empty_final) return {};
  try {
    const auto encode = [&](const Reply& reply) { return encode_stream_reply(reply, final, {}); };
    return {.message = encode_response(plan, request, response, encode), .final = final};
  } catch (...) {
    return failed_answer(current_error(), request.model->name,
                         std::to_string(request.model->version), request.id, final);
  }
}

bool errors_end_the_stream(const Call& call) {
  const std::string_view value = call.header("triton_grpc_error").value_or("false");
  const auto is = [&](std::string_view word) {
    return std::ranges::equal(value, word, {}, [](unsigned char c) { return std::tolower(c); });
  };
  if (!is("true") && !is("false")) {
    fail(Code::kInvalidArgument, "the header 'triton_grpc_error' must be true or false, not '{}'",
         value);
  }
  return is("true");
}

class StreamInfer final : public Handler {
 public:
  StreamInfer(const Site& site, Call& call)
      : call_(call),
        max_backlog_(site.options.limits.max_stream_backlog),
        errors_end_it_(errors_end_the_stream(call)),
        requests_(site, call) {}

  [[nodiscard]] bool reads_a_stream() const override { return true; }

  void on_message(const Incoming& incoming) override {
    const auto message = incoming.as<ModelInferRequest>();
    Ticket ticket{.size = incoming.size()};
    try {
      start(incoming, message, ticket);
      held_ += ticket.size;
    } catch (...) {
      if (!ticket.turn) ticket.turn = take_turn();
      deliver(ticket, failed_answer(current_error(), message.model_name(), message.model_version(),
                                    message.id(), true));
    }
    proceed();
  }

  void on_half_close() override {
    half_closed_ = true;
    proceed();
  }

  void on_written() override { proceed(); }

  void on_drain() override {
    draining_ = true;
    proceed();
  }

 private:
  /// What the stream remembers of a request.
  struct Ticket {
    std::size_t size = 0;
    /// Its place in the order of answers. Those of a decoupled model have none.
    std::optional<std::uint64_t> turn;
  };

  /// The bytes of answers on their way to the reader, for other threads to see.
  struct Unread {
    /// Made, and not yet with the call's thread.
    std::atomic<std::size_t> posted = 0;
    std::atomic<std::size_t> unwritten = 0;
  };

  void start(const Incoming& incoming, const ModelInferRequest& message, Ticket& ticket) {
    if (draining_) throw stopping_error();
    Parameters parameters = decode_parameters(message);
    const bool wants_empty_final = take_wish_for_empty_final(parameters);
    auto model = requests_.find_model(message, parameters);
    if (!model->decoupled) {
      ticket.turn = take_turn();
    } else if (!watch_) {
      watch_.emplace(requests_.cancellation(), max_backlog_,
                     [unread = unread_] { return unread->posted + unread->unwritten; });
    }
    requests_.start(incoming, message, std::move(model), parameters,
                    [=, this, unread = unread_](const ReplyPlan& plan, const Request& request,
                                                Response response) {
                      Answer answer =
                          answer_of(plan, request, std::move(response), wants_empty_final);
                      unread->posted += answer.size();
                      return [this, ticket, answer = std::move(answer)]() mutable {
                        on_answer(ticket, std::move(answer));
                      };
                    });
  }

  std::uint64_t take_turn() {
    in_order_.emplace_back();
    return first_turn_ + in_order_.size() - 1;
  }

  void on_answer(const Ticket& ticket, Answer answer) {
    if (answer.final) {
      requests_.count_answer();
      held_ -= ticket.size;
    }
    const std::size_t size = answer.size();
    deliver(ticket, std::move(answer));
    proceed();
    unread_->posted -= size;
  }

  void deliver(const Ticket& ticket, Answer answer) {
    if (!ticket.turn) {
      send_unordered(std::move(answer));
      return;
    }
    held_ += answer.size();
    in_order_[*ticket.turn - first_turn_] = std::move(answer);
    for (; !in_order_.empty() && in_order_.front(); in_order_.pop_front(), ++first_turn_) {
      held_ -= in_order_.front()->size();
      send(std::move(*in_order_.front()));
    }
  }

  /// Reading no more does not hold back a decoupled model, and not all of them can wait.
  void send_unordered(Answer answer) {
    if (answer.message && call_.unwritten() > max_backlog_) {
      call_.abort({StatusCode::kResourceExhausted,
                   fmt::format("more than {} bytes of responses wait for this stream's reader. "
                               "Read faster, or raise --max-stream-backlog",
                               max_backlog_)});
    } else {
      send(std::move(answer));
    }
  }

  void send(Answer answer) {
    if (answer.failure && errors_end_it_) {
      call_.finish(std::move(*answer.failure), {});
    } else if (answer.message) {
      call_.write(std::move(*answer.message));
    }
  }

  void proceed() {
    unread_->unwritten = call_.unwritten();
    if (requests_.unanswered() == 0 && (half_closed_ || draining_)) {
      // Unless the client has said that it sent no more, OK could hide a request that is lost.
      call_.finish(half_closed_ ? Status() : status_of(stopping_error()), {});
    } else if (std::max(requests_.unanswered(), in_order_.size()) < kMaxUnanswered &&
               held_ + call_.unwritten() <= max_backlog_ / 2) {
      call_.read();
    }
  }

  Call& call_;
  const std::size_t max_backlog_;
  const bool errors_end_it_;
  Requests requests_;
  const std::shared_ptr<Unread> unread_ = std::make_shared<Unread>();
  /// From the first request to a decoupled model.
  std::optional<ReaderWatch> watch_;

  /// From the oldest answer that has not come, whose turn is `first_turn_`.
  std::deque<std::optional<Answer>> in_order_;
  std::uint64_t first_turn_ = 0;
  /// The bytes of unanswered requests, and of the answers in `in_order_`.
  std::size_t held_ = 0;
  bool half_closed_ = false;
  bool draining_ = false;
};

}  // namespace

std::unique_ptr<Handler> handle_infer(const Site& site, Call& call) {
  return std::make_unique<UnaryInfer>(site, call);
}

std::unique_ptr<Handler> handle_stream_infer(const Site& site, Call& call) {
  return std::make_unique<StreamInfer>(site, call);
}

}  // namespace ingot::server::rpc
