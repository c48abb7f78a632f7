#include "compiler/language/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/language/limits.h"
#include "support/error.h"

namespace kiln::language {
namespace {

/// Looks for a step between two elements that moves the address by 0. Where each stride passes the reach of the smaller
/// ones, as in any slice of a dense tensor, there is one candidate to try in each dimension.
class OverlapSearch {
 public:
  explicit OverlapSearch(const TensorType& type) {
    for (std::size_t d = 0; d < type.shape.size(); ++d) {
      if (type.shape[d] > 1) axes_.push_back({std::abs(type.strides[d]), type.shape[d] - 1});
    }
    std::ranges::sort(axes_, {}, &Axis::stride);
    for (std::size_t a = 1; a < axes_.size(); ++a) {
      axes_[a].reach_below = axes_[a - 1].reach_below + axes_[a - 1].stride * axes_[a - 1].last;
    }
  }

  /// True also if the search is too long to finish.
  bool may_overlap() { return (!axes_.empty() && axes_[0].stride == 0) || cancels(axes_.size(), 0, false); }
  bool gave_up() const { return budget_ < 0; }

 private:
  struct Axis {
    int64_t stride;
    int64_t last;
    int64_t reach_below = 0;
  };

  /// Whether steps along the first `count` axes can make up `distance`.
  bool cancels(std::size_t count, int64_t distance, bool moved) {
    if (count == 0) return moved && distance == 0;
    const Axis& axis = axes_[count - 1];
    const int64_t first = std::max(-axis.last, ceil_div(distance - axis.reach_below, axis.stride));
    const int64_t last = std::min(axis.last, floor_div(distance + axis.reach_below, axis.stride));
    for (int64_t step = first; step <= last; ++step) {
      if (--budget_ < 0 || cancels(count - 1, distance - step * axis.stride, moved || step != 0)) return true;
    }
    return false;
  }

  std::vector<Axis> axes_;
  int budget_ = 1'000'000;
};

void check_order(std::string_view name, const std::vector<int>& order, std::size_t rank) {
  std::vector<int> dimensions(rank);
  std::iota(dimensions.begin(), dimensions.end(), 0);
  if (!std::ranges::is_permutation(order, dimensions)) {
    refuse("the order of {} is [{}], but it must list each of [{}] once", name, fmt::join(order, ", "),
           fmt::join(dimensions, ", "));
  }
}

}  // namespace

void check_shape(std::string_view name, DType dtype, const std::vector<int64_t>& shape) {
  if (std::ssize(shape) > kMaxRank)
    refuse("{} has {} dimensions, and the limit is rank {}", name, shape.size(), kMaxRank);
  long double bytes = size_of(dtype);
  for (const int64_t size : shape) {
    if (size < 0) refuse("{} has the shape [{}], but a size cannot be negative", name, fmt::join(shape, ", "));
    bytes *= std::max<int64_t>(size, 1);
  }
  if (bytes > kMaxBytes) {
    refuse("{} is {}[{}], which passes the limit of 2^62 bytes a tensor", name, name_of(dtype), fmt::join(shape, ", "));
  }
}

TensorType lay_out(std::string_view name, DType dtype, const std::vector<int64_t>& shape,
                   const TensorRequest& request) {
  check_shape(name, dtype, shape);
  if (request.order && request.strides) refuse("{} has both an order and strides; give one of them", name);
  if (request.order) check_order(name, *request.order, shape.size());
  if (request.offset < 0) refuse("the offset of {} is {}, but it cannot be negative", name, request.offset);
  TensorType type = TensorType::dense(dtype, shape, request.order.value_or(std::vector<int>()));
  type.offset = request.offset;
  type.strides = request.strides.value_or(type.strides);
  if (type.strides.size() != shape.size()) {
    refuse("{} has {} dimensions, but {} strides", name, shape.size(), type.strides.size());
  }
  long double span = type.offset + 1.0L;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    span += std::abs(static_cast<long double>(type.strides[d])) * std::max<int64_t>(shape[d] - 1, 0);
  }
  if (span * size_of(dtype) > kMaxBytes) {
    refuse("with the strides [{}] and the offset {}, {} passes the limit of 2^62 bytes a tensor",
           fmt::join(type.strides, ", "), type.offset, name);
  }
  return type;
}

void check_writable(std::string_view name, const TensorType& type) {
  if (type.elements() == 0) return;
  OverlapSearch search(type);
  if (!search.may_overlap()) return;
  refuse("the output {} {} two elements at one address: its shape is [{}] and its strides are [{}]", name,
         search.gave_up() ? "may have" : "has", fmt::join(type.shape, ", "), fmt::join(type.strides, ", "));
}

}  // namespace kiln::language
