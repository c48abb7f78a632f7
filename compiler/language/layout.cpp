#include "compiler/language/layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/language/limits.h"
#include "plan/overlap.h"
#include "support/error.h"

namespace kiln::language {
namespace {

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
  if (!overlaps_itself(type)) return;
  refuse("the output {} has two elements at one address: its shape is [{}] and its strides are [{}]", name,
         fmt::join(type.shape, ", "), fmt::join(type.strides, ", "));
}

}  // namespace kiln::language
