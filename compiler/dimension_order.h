#pragma once

#include <algorithm>
#include <cstdlib>
#include <numeric>
#include <vector>

#include "kiln/tensor_type.hpp"

namespace kiln::compiler {

/// The dimensions of a tensor, outermost first. A broadcast has no order of its own, and counts as row-major.
inline std::vector<int> order_of(const TensorType& type) {
  std::vector<int> order(type.shape.size());
  std::iota(order.begin(), order.end(), 0);
  if (std::ranges::contains(type.strides, 0)) return order;
  std::ranges::sort(order, {}, [&](int d) { return std::pair(-std::abs(type.strides[d]), d); });
  return order;
}

}  // namespace kiln::compiler
