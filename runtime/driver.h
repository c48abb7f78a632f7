#pragma once

#include <array>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kiln/device.hpp"
#include "plan/plan.h"

namespace kiln::runtime {

/// The most tensors of a plan, and arguments of a kernel. Launches keep their arguments on the stack.
inline constexpr std::size_t kMaxArguments = 128;

/// A driver's object, released with its last copy.
using Handle = std::shared_ptr<void>;

/// A pointer or a `cl_mem`, and a distance from it in bytes.
struct Place {
  void* handle;
  std::int64_t offset;

  static Place of(const MemoryView& memory) { return {memory.handle, memory.offset}; }
  std::byte* pointer() const { return static_cast<std::byte*>(handle) + offset; }
  Place operator+(std::int64_t bytes) const { return {handle, offset + bytes}; }
};

/// Where one launch finds its data.
struct Bindings {
  std::span<const Place> tensors;
  Place workspace;
  const Sizing* sizing = nullptr;  ///< These two may be null if the plan has no run-time sizes.
  const SizeValues* sizes = nullptr;

  Place operator[](const Argument& argument) const {
    if (const auto* tensor = std::get_if<TensorArgument>(&argument)) return tensors[tensor->tensor];
    const std::int64_t offset = std::get<WorkspaceArgument>(argument).offset;
    return workspace + (sizes != nullptr ? sizing->in_workspace(offset, *sizes) : offset);
  }
  /// It may be 0.
  std::int64_t bricks(const Launch& launch) const { return sizes != nullptr ? launch.bricks(*sizes) : 1; }
  std::uint32_t size(int number) const { return static_cast<std::uint32_t>((*sizes)[number]); }
  /// The launch's pointers, and then its run-time sizes in words of the same width.
  std::array<void*, kMaxArguments> words(const Launch& launch) const;
};

/// A place in a form that can be compared: views may overlap only if they are in the same space.
struct Location {
  const void* space;
  std::int64_t address;
  std::int64_t bytes_before;  ///< How far the memory is known to reach on each side.
  std::int64_t bytes_after;
};

/// What a driver reports about one of a plan's launches; 0 where it does not say.
struct Resources {
  int registers = 0;
  std::int64_t local_bytes = 0;
};

/// The code of a plan, loaded on a device. Any number of threads may run it at once.
class Executable {
 public:
  virtual ~Executable() = default;

  /// Puts the plan's launches on a stream, and allocates nothing. The bindings have been checked.
  virtual void run(void* stream, const Bindings& bindings) const = 0;
  virtual Resources resources(std::size_t /*number*/) const { return {}; }
  /// For `Plan::binary`.
  virtual std::string binary() const { return {}; }
};

/// One device behind its back end's API. Streams and memory are that API's own handles.
class Driver : public std::enable_shared_from_this<Driver> {
 public:
  virtual ~Driver() = default;

  const DeviceInfo& info() const { return info_; }
  const Target& target() const { return target_; }
  virtual void* native() const { return nullptr; }

  /// The plan and the driver must outlive the result.
  virtual std::unique_ptr<Executable> load(const Plan& plan) = 0;

  virtual void* own_stream() const { return nullptr; }
  virtual Handle new_stream() { return nullptr; }
  /// Refuses a stream that is not this device's.
  virtual void check_stream(void* /*stream*/) const {}
  virtual void synchronize(void* /*stream*/) {}
  /// As `Stream::time`. This one reads the host's clock.
  virtual std::vector<double> time(void* stream, const std::function<void()>& work, int repeats);

  virtual Handle allocate(std::int64_t bytes) = 0;
  /// Memory for the work that is put on `stream` while the handle lives.
  virtual Handle borrow(void* stream, std::int64_t bytes) = 0;
  /// Nothing if the memory belongs to another context.
  virtual std::optional<Location> locate(const MemoryView& memory) const;

  virtual void write(void* stream, Place to, const void* from, std::int64_t bytes) = 0;
  virtual void read(void* stream, void* to, Place from, std::int64_t bytes) = 0;
  virtual void copy(void* stream, Place to, Place from, std::int64_t bytes) = 0;

 protected:
  DeviceInfo info_;
  Target target_;
};

/// The devices of one back end.
struct Inventory {
  std::vector<DeviceInfo> devices;
  std::string problem;  ///< Why there is none.
};

const Inventory& cuda_devices();
std::shared_ptr<Driver> open_cuda(int index);
std::shared_ptr<Driver> wrap_cuda(void* context);

const Inventory& opencl_devices();
std::shared_ptr<Driver> open_opencl(int index);
std::shared_ptr<Driver> open_emulated(int index);
std::shared_ptr<Driver> wrap_opencl(void* context, void* device);

const Inventory& host_devices();
std::shared_ptr<Driver> open_host(int index);

}  // namespace kiln::runtime
