#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "kiln/dtype.hpp"
#include "kiln/error.hpp"

namespace kiln {

/// The bytes in "an aligned address", from which `TensorType::offset` counts.
inline constexpr int kAlignment = 16;
inline constexpr int kMaxRank = 16;

/// All that a kernel assumes about a tensor. The kernel's pointer is the address of element 0.
struct KILN_API TensorType {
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

  /// The size of a block of memory that starts at an aligned address and holds the tensor.
  std::int64_t storage_bytes() const;
  /// Where element 0 lies in that block, in bytes.
  std::int64_t origin_bytes() const;

  bool operator==(const TensorType&) const = default;
};

/// A tensor that a kernel reads or writes.
struct TensorInfo {
  std::string name;
  TensorType type;
  int same_as = -1;  ///< For an output: the input that it overwrites.

  bool operator==(const TensorInfo&) const = default;
};

/// Such as `f32[8, 3]`, followed by the strides and the offset unless it is row-major and aligned.
KILN_API std::string to_string(const TensorType& type);

/// The type with this name, such as "f32".
KILN_API DType parse_dtype(std::string_view name);

}  // namespace kiln
