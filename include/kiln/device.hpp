#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "kiln/tensor.hpp"

namespace kiln {

namespace runtime {
class Driver;
}
class Stream;

struct DeviceInfo {
  std::string id;  ///< What `Device::open` takes: "cuda:0", "opencl:1", "cpu".
  DeviceKind kind = DeviceKind::cpu;
  int index = 0;
  std::string name;
  std::string driver;        ///< Its name and version.
  std::string architecture;  ///< "sm_90a", or the host processor's; empty for OpenCL.
  bool is_gpu = false;
  int processors = 1;  ///< Multiprocessors, or cores.
  std::int64_t memory_bytes = 0;
};

/// Where kernels run. Like `Stream`, `Buffer`, `Kernel` and `Op`, it is a handle: copies are cheap and share one
/// object, which any thread may use.
class KILN_API Device {
 public:
  /// The devices present: CUDA's, OpenCL's, then the host.
  static std::vector<DeviceInfo> list();
  /// "cuda[:N]", "opencl[:N]", "cpu", or "emulated[:N]", which runs a GPU's schedules on an OpenCL device, for tests.
  static Device open(std::string_view id);
  /// The one that KILN_DEVICE names; else a CUDA device, else an OpenCL GPU, else the host.
  static Device best();
  /// The application's own `CUcontext`, which must outlive the device. `open` uses the primary context.
  static Device from_cuda(void* context);
  /// The application's own `cl_context` and `cl_device_id`.
  static Device from_opencl(void* context, void* device);

  explicit Device(std::shared_ptr<runtime::Driver> driver) : driver_(std::move(driver)) {}

  const DeviceInfo& info() const;
  /// The device's own stream, the same one every time.
  Stream stream() const;
  Stream new_stream() const;
  /// The application's own `CUstream` (null is the default stream) or `cl_command_queue`, which must outlive the
  /// result.
  Stream wrap_stream(void* native) const;
  void* native() const;  ///< The `CUcontext` or `cl_context`.

  runtime::Driver& driver() const { return *driver_; }
  bool operator==(const Device&) const = default;

 private:
  std::shared_ptr<runtime::Driver> driver_;
};

/// A sequence of work on a device. On the host, work is done by the time that the call returns.
class KILN_API Stream {
 public:
  const Device& device() const { return device_; }
  void* native() const { return native_; }  ///< The `CUstream` or `cl_command_queue`.

  /// Copies from and to the host, after the stream's earlier work, and waits for the copy.
  void write(const MemoryView& to, const void* from, std::int64_t bytes) const;
  void read(void* to, const MemoryView& from, std::int64_t bytes) const;
  /// Copies within the device, without waiting.
  void copy(const MemoryView& to, const MemoryView& from, std::int64_t bytes) const;
  void synchronize() const;

  /// The seconds that the device takes for what `work` puts on this stream, for each of `repeats` runs. On CUDA `work`
  /// is captured once in a graph and replayed, so that the host's time does not count; it must not wait for the stream.
  std::vector<double> time(const std::function<void()>& work, int repeats = 1) const;

 private:
  friend class Device;
  Stream(Device device, void* native, std::shared_ptr<void> owner = {})
      : device_(std::move(device)), native_(native), owner_(std::move(owner)) {}

  Device device_;
  void* native_;
  std::shared_ptr<void> owner_;
};

/// Uninitialized memory on a device, at an aligned address. It must outlive the work that uses it.
class KILN_API Buffer {
 public:
  Buffer() = default;
  Buffer(const Device& device, std::int64_t bytes);

  std::int64_t size() const { return memory_.size; }
  /// The place `offset` bytes into it.
  MemoryView at(std::int64_t offset) const;
  operator MemoryView() const { return memory_; }  // NOLINT(google-explicit-constructor)
  /// A tensor of this type, in a buffer of at least `type.storage_bytes()`.
  TensorView view(const TensorType& type) const;

 private:
  MemoryView memory_{.size = 0};
  std::shared_ptr<void> owner_;
};

}  // namespace kiln
