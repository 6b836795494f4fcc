#include "server/scheduling/split_request.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"

namespace ingot::server {

Job SplitRequest::cut(std::int64_t rows) {
  const std::int64_t first = std::exchange(rows_cut_, rows_cut_ + rows);
  Request piece = job_.request();
  for (Tensor& input : piece.inputs) input = input.rows(first, rows);
  return {std::move(piece),
          [self = shared_from_this(), first, rows](const Request&, const Response& response) {
            self->collect(first, rows, response);
          }};
}

void SplitRequest::collect(std::int64_t first, std::int64_t rows, const Response& response) {
  std::optional<Error> error = response.error;
  {
    const std::lock_guard lock(mutex_);
    if (failed_) return;
    try {
      if (!error) store(first, rows, response.outputs);
    } catch (...) {
      error = current_error();
    }
    rows_collected_ += rows;
    failed_ = error.has_value();
    if (!failed_ && rows_collected_ < rows_) return;
  }
  if (error) {
    job_.fail(*error);
  } else {
    job_.respond({.outputs = std::move(outputs_)});
  }
}

void SplitRequest::store(std::int64_t first, std::int64_t rows, const std::vector<Tensor>& parts) {
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Tensor& part = parts[i];
    if (rows_collected_ == 0) {
      Shape shape = part.shape();
      shape.at(0) = rows_;
      outputs_.emplace_back(part.dtype(), std::move(shape));
    }
    const Tensor place = outputs_.at(i).rows(first, rows);
    if (place.shape() != part.shape()) {
      fail(Code::kInternal, "a part of a split request gave the shape [{}] instead of [{}]",
           fmt::join(part.shape(), ", "), fmt::join(place.shape(), ", "));
    }
    std::copy_n(part.data(), part.byte_size(), place.data());
  }
}

}  // namespace ingot::server
