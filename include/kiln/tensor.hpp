#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <span>

#include "kiln/tensor_type.hpp"

namespace kiln {

/// A borrowed sequence, for arguments: `{a, b}`, a vector, an array or a span.
template <class T>
class List : public std::span<const T> {
 public:
  using std::span<const T>::span;
  List(std::span<const T> items) : std::span<const T>(items) {}  // NOLINT(google-explicit-constructor)
  List(std::initializer_list<T> items) : std::span<const T>(items.begin(), items.size()) {}
};

enum class DeviceKind : std::uint8_t { cpu, cuda, opencl };

/// A place in memory that the caller owns.
struct MemoryView {
  DeviceKind kind = DeviceKind::cpu;
  void* handle = nullptr;   ///< A host pointer, a CUDA pointer or a `cl_mem`.
  std::int64_t offset = 0;  ///< In bytes from `handle`.
  std::int64_t size = -1;   ///< The bytes that start at `handle`, if known; launches then check that a tensor fits.
  int device = -1;          ///< The index of the device that it is on, if known; launches then check that too.
};

/// A tensor in memory that the caller owns. Making one allocates nothing.
class KILN_API TensorView {
 public:
  /// An optional input that is absent.
  TensorView() = default;
  /// Element 0 is at `origin`. Strides count elements; without them the tensor is row-major.
  TensorView(const MemoryView& origin, DType dtype, List<std::int64_t> shape, List<std::int64_t> strides = {});
  /// In the host's memory.
  TensorView(const void* origin, DType dtype, List<std::int64_t> shape, List<std::int64_t> strides = {});
  /// From a `DLTensor`, of whichever copy of dlpack.h the application uses.
  template <class DLTensor>
    requires requires(DLTensor tensor) { tensor.byte_offset + tensor.dtype.lanes; }
  TensorView(const DLTensor& tensor) : TensorView(from_dlpack(&tensor)) {}  // NOLINT(google-explicit-constructor)

  bool present() const { return rank_ >= 0; }
  const MemoryView& origin() const { return origin_; }
  DType dtype() const { return dtype_; }
  std::span<const std::int64_t> shape() const { return {shape_.data(), rank()}; }
  std::span<const std::int64_t> strides() const { return {strides_.data(), rank()}; }
  std::size_t rank() const { return present() ? static_cast<std::size_t>(rank_) : 0; }

  /// What a kernel must assume to accept this view.
  TensorType type() const;

 private:
  static TensorView from_dlpack(const void* dl_tensor);

  MemoryView origin_;
  DType dtype_ = DType::f32;
  int rank_ = -1;
  std::array<std::int64_t, kMaxRank> shape_{};
  std::array<std::int64_t, kMaxRank> strides_{};
};

using Tensors = List<TensorView>;

}  // namespace kiln
