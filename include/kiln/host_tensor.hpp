#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "kiln/kernel.hpp"

namespace kiln {

/// A tensor that owns its memory on the host, laid out as its type says. It starts as zeros.
class KILN_API HostTensor {
 public:
  explicit HostTensor(TensorType type);
  /// A copy of a tensor in the host's memory, in another layout or of another element type.
  HostTensor(TensorType type, const TensorView& elements);

  const TensorType& type() const { return type_; }
  TensorView view() const;
  /// The aligned block that holds it, gaps included.
  std::span<std::byte> storage() { return storage_; }
  std::span<const std::byte> storage() const { return storage_; }

 private:
  TensorType type_;
  std::vector<std::byte> storage_;
};

/// Copies between tensors of one shape in the host's memory. Element types that differ are converted through `double`,
/// and the values must fit.
KILN_API void copy_elements(const TensorView& to, const TensorView& from);

/// Runs a kernel on tensors in the host's memory: copies them to its device, in the layouts that it assumes, launches
/// it, and copies the results back.
KILN_API void run_from_host(const Kernel& kernel, Tensors inputs, Tensors outputs);

}  // namespace kiln
