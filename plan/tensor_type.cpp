#include "kiln/tensor_type.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln {

TensorType TensorType::dense(DType dtype, std::vector<std::int64_t> shape, const std::vector<int>& order) {
  std::vector<std::int64_t> strides(shape.size());
  std::int64_t stride = 1;
  for (std::size_t place = shape.size(); place-- > 0;) {
    const std::size_t dimension = order.empty() ? place : order[place];
    strides[dimension] = stride;
    stride *= std::max<std::int64_t>(shape[dimension], 1);
  }
  return {.dtype = dtype, .shape = std::move(shape), .strides = std::move(strides)};
}

std::int64_t TensorType::elements() const {
  return std::ranges::fold_left(shape, std::int64_t{1}, std::multiplies<>());
}

std::int64_t TensorType::lowest() const {
  if (elements() == 0) return 0;
  std::int64_t position = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) position += (shape[d] - 1) * std::min<std::int64_t>(strides[d], 0);
  return position;
}

std::int64_t TensorType::highest() const {
  if (elements() == 0) return -1;
  std::int64_t position = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) position += (shape[d] - 1) * std::max<std::int64_t>(strides[d], 0);
  return position;
}

std::int64_t TensorType::origin_bytes() const {
  const int size = size_of(dtype);
  const std::int64_t before = -lowest() * size;
  return before + floor_mod(floor_mod(offset, kAlignment) * size - before, kAlignment);
}

std::int64_t TensorType::storage_bytes() const { return origin_bytes() + (highest() + 1) * size_of(dtype); }

std::string to_string(const TensorType& type) {
  std::string text = fmt::format("{}[{}]", name_of(type.dtype), fmt::join(type.shape, ", "));
  if (type.strides != TensorType::dense(type.dtype, type.shape).strides) {
    text += fmt::format(" strides [{}]", fmt::join(type.strides, ", "));
  }
  if (type.offset != 0) text += fmt::format(" offset {}", type.offset);
  return text;
}

DType parse_dtype(std::string_view name) {
  const auto* found = std::ranges::find(kDTypeNames, name);
  if (found == kDTypeNames.end()) refuse("'{}' is not a type; the types are {}", name, fmt::join(kDTypeNames, ", "));
  return static_cast<DType>(found - kDTypeNames.begin());
}

}  // namespace kiln
