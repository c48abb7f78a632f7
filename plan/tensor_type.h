#pragma once

#include <cstdint>
#include <vector>

#include "kiln/dtype.hpp"

namespace kiln {

/// The bytes in "an aligned address", from which `TensorType::offset` counts.
inline constexpr int kAlignment = 16;

/// All that a kernel assumes about a tensor. The kernel's pointer is the address of element 0.
struct TensorType {
  DType dtype = DType::f32;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides;  ///< In elements. They may be negative, or zero on an input.
  std::int64_t offset = 0;            ///< The elements by which element 0 lies past an aligned address.

  /// A dense tensor whose dimensions lie in `order`, outermost first. Row-major if `order` is empty.
  static TensorType dense(DType dtype, std::vector<std::int64_t> shape, const std::vector<int>& order = {});

  std::int64_t elements() const;
  /// The positions, relative to element 0, of the first and the last element in memory. 0 and -1 if there is none.
  std::int64_t lowest() const;
  std::int64_t highest() const;

  bool operator==(const TensorType&) const = default;
};

}  // namespace kiln
