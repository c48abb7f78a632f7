#pragma once

#include <cstdint>

#include "kiln/tensor.hpp"

namespace kiln {

/// The bytes from `first` up to `end`, counted from element 0, hold all of a tensor. They are equal if it is empty.
struct Extent {
  std::int64_t first;
  std::int64_t end;

  static Extent of(const TensorView& view);
};

/// Whether two tensors share a byte, if element 0 of `b` lies `distance` bytes past element 0 of `a`. It is exact,
/// unless the layouts are so entangled that a short search fails; then it is true. It allocates nothing.
bool overlap(const TensorView& a, const TensorView& b, std::int64_t distance);

/// Whether two elements of a tensor lie at one address, as exactly as `overlap` says.
bool overlaps_itself(const TensorType& type);

}  // namespace kiln
