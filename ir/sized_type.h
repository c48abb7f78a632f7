#pragma once

#include <span>
#include <vector>

#include "ir/index.h"
#include "kiln/tensor_type.hpp"

namespace kiln::ir {

/// The type of a tensor whose shape and strides may depend on run-time sizes. Where they do, the numbers in `shape` and
/// `strides` are only typical, as a dynamic variable's extent is, and results must depend on `size` and `stride` alone.
class SizedType : public TensorType {
 public:
  SizedType() = default;
  explicit SizedType(TensorType fixed) : TensorType(std::move(fixed)) {}
  SizedType(DType element, std::vector<Index> sizes, std::vector<Index> steps);
  /// As `TensorType::dense`.
  static SizedType dense(DType element, std::vector<Index> sizes, const std::vector<int>& order = {});

  bool is_dynamic() const { return !sizes_.empty(); }
  Index size(std::size_t dimension) const { return is_dynamic() ? sizes_[dimension] : shape[dimension]; }
  Index stride(std::size_t dimension) const { return is_dynamic() ? strides_[dimension] : strides[dimension]; }
  std::vector<Index> sizes() const { return is_dynamic() ? sizes_ : std::vector<Index>(shape.begin(), shape.end()); }
  /// The position past its last element in memory, if it has one and no stride is negative.
  Index end() const;

  bool operator==(const SizedType&) const = default;

 private:
  std::vector<Index> sizes_;  ///< Both are empty if all sizes are constants.
  std::vector<Index> strides_;
};

/// The shape that these indices span.
std::vector<Index> sizes_of(std::span<const Variable> indices);

}  // namespace kiln::ir
