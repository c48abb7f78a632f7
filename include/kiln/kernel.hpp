#pragma once

#include <memory>
#include <string>
#include <vector>

#include "kiln/device.hpp"

namespace kiln {

namespace runtime {
struct LoadedPlan;
}

/// A size that a kernel takes from the tensors of each launch.
struct RunTimeSize {
  std::string name;  ///< Such as `N`, or `H[0]` in a pack.
  std::int64_t typical = 0;
  std::int64_t limit = 0;
};

/// One specialization of a program, loaded on a device. `compile` makes one, and so does a bundle.
class KILN_API Kernel {
 public:
  /// Loads a bundle from `export_bundle`: a file, or its contents. A bundle is executable code; load only trusted ones.
  static Kernel load(const std::string& path, const Device& device);
  static Kernel from_bundle(std::string_view bundle, const Device& device);
  /// On the best device that can run it.
  static Kernel load(const std::string& path);
  /// Whether the path names a file that starts as a bundle does.
  static bool is_bundle(const std::string& path);

  explicit Kernel(std::shared_ptr<const runtime::LoadedPlan> loaded) : loaded_(std::move(loaded)) {}

  const Device& device() const;
  const std::vector<TensorInfo>& inputs() const;  ///< In the order declared, without the optional ones that are absent.
  const std::vector<TensorInfo>& outputs() const;
  std::int64_t workspace_bytes() const;
  const std::string& source() const;  ///< The generated OpenCL C.

  /// The spec's `dynamic` sizes. The tensors and the workspace above are those at their typical values.
  std::vector<RunTimeSize> sizes() const;
  /// The outputs to allocate for inputs of these shapes.
  std::vector<TensorInfo> infer_outputs(Tensors inputs) const;
  /// For tensors of these shapes. It allocates nothing.
  std::int64_t workspace_bytes(Tensors inputs, Tensors outputs) const;

  /// Puts the work on the stream, with no allocation and no synchronization. Absent views are passed over. The
  /// workspace starts at an aligned address, needs no contents, and serves one launch at a time.
  ///
  /// Refuses, before anything is written, a tensor whose type, shape, strides, alignment, overlap or device is not what
  /// the kernel assumes, and run-time sizes that pass their limit or fail a condition of the program.
  void launch(const Stream& stream, Tensors inputs, Tensors outputs, const MemoryView& workspace = {}) const;

  const runtime::LoadedPlan& loaded() const { return *loaded_; }

 private:
  std::shared_ptr<const runtime::LoadedPlan> loaded_;
};

}  // namespace kiln
