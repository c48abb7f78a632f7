#include "ir/sized_type.h"

#include <algorithm>

namespace kiln::ir {

SizedType::SizedType(DType element, std::vector<Index> sizes, std::vector<Index> steps) : TensorType{element} {
  for (const Index& each : sizes) shape.push_back(Variable("", each).extent());
  for (const Index& each : steps) strides.push_back(typical(each).constant());
  if (std::ranges::all_of(sizes, [](const Index& each) { return each.as_constant().has_value(); })) return;
  sizes_ = std::move(sizes);
  strides_ = std::move(steps);
}

SizedType SizedType::dense(DType element, std::vector<Index> sizes, const std::vector<int>& order) {
  std::vector<Index> steps(sizes.size());
  for (std::size_t place = sizes.size(), inner = 0; place-- > 0;) {
    const std::size_t dimension = order.empty() ? place : order[place];
    steps[dimension] = place + 1 == sizes.size() ? 1 : steps[inner] * (sizes[inner] == 0 ? 1 : sizes[inner]);
    inner = dimension;
  }
  return {element, std::move(sizes), std::move(steps)};
}

Index SizedType::end() const {
  Index position = 1;
  for (std::size_t d = 0; d < shape.size(); ++d) position = position + (size(d) - 1) * stride(d);
  return position;
}

std::vector<Index> sizes_of(std::span<const Variable> indices) {
  std::vector<Index> sizes(indices.size());
  std::ranges::transform(indices, sizes.begin(), &Variable::size);
  return sizes;
}

}  // namespace kiln::ir
