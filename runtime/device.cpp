#include "kiln/device.hpp"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include "runtime/driver.h"
#include "runtime/views.h"
#include "support/error.h"
#include "support/files.h"
#include "support/names.h"

namespace kiln {
namespace {

struct Family {
  std::string_view name;
  const runtime::Inventory& (*inventory)();
  std::shared_ptr<runtime::Driver> (*open)(int index);
  bool listed = true;
};

/// The most preferred is first.
constexpr Family kFamilies[] = {
    {"cuda", runtime::cuda_devices, runtime::open_cuda},
    {"opencl", runtime::opencl_devices, runtime::open_opencl},
    {"cpu", runtime::host_devices, runtime::open_host},
    {"emulated", runtime::opencl_devices, runtime::open_emulated, false},
};

/// The devices opened by name. They are never closed, so that other threads and static objects can use them at exit.
class OpenDevices {
 public:
  static OpenDevices& instance() {
    static auto* const devices = new OpenDevices;
    return *devices;
  }

  Device open(const Family& family, int index) {
    const std::scoped_lock lock(mutex_);
    auto& driver = drivers_[{&family, index}];
    if (!driver) {
      driver = family.open(index);
      std::atexit([] { instance().drain(); });
    }
    return Device(driver);
  }

 private:
  /// An OpenCL driver that is still at work when its libraries are torn down can crash.
  void drain() {
    const std::scoped_lock lock(mutex_);
    for (const auto& [key, driver] : drivers_) {
      try {
        if (driver && driver->info().kind == DeviceKind::opencl) driver->synchronize(driver->own_stream());
      } catch (const Error&) {
        continue;  // Nobody is left to tell.
      }
    }
  }

  std::mutex mutex_;
  std::map<std::pair<const Family*, int>, std::shared_ptr<runtime::Driver>> drivers_;
};

runtime::Place checked_place(const Device& device, const MemoryView& memory, std::int64_t bytes,
                             std::string_view name) {
  if (bytes < 0) refuse("cannot copy {} bytes", bytes);
  runtime::locate(device.driver(), memory, 0, bytes, name);
  return runtime::Place::of(memory);
}

}  // namespace

std::vector<DeviceInfo> Device::list() {
  std::vector<DeviceInfo> devices;
  for (const Family& family : kFamilies) {
    if (family.listed) devices.append_range(family.inventory().devices);
  }
  return devices;
}

Device Device::open(std::string_view id) {
  const std::size_t colon = id.find(':');
  const auto* const family = std::ranges::find(kFamilies, id.substr(0, colon), &Family::name);
  std::int64_t index = colon == std::string_view::npos ? 0 : parse_integer(id.substr(colon + 1)).value_or(-1);
  if (family == std::end(kFamilies) || index < 0) {
    refuse("'{}' is not a device; write cuda[:N], opencl[:N] or cpu", id);
  }
  const auto& [devices, problem] = family->inventory();
  if (devices.empty()) refuse("there is no device {}: {}", id, problem);
  if (colon == std::string_view::npos) index = std::ranges::max(devices, {}, &DeviceInfo::is_gpu).index;
  if (index >= std::ssize(devices)) refuse("there is no device {}; the last of its kind is {}", id, devices.back().id);
  return OpenDevices::instance().open(*family, static_cast<int>(index));
}

Device Device::best() {
  if (const std::string id = environment("KILN_DEVICE"); !id.empty()) {
    try {
      return open(id);
    } catch (const UserError& error) {
      refuse("KILN_DEVICE: {}", error.what());
    }
  }
  for (const Family& family : kFamilies) {
    for (const DeviceInfo& device : family.inventory().devices) {
      try {
        if (device.is_gpu) return open(device.id);
      } catch (const UserError&) {
        continue;  // It is too old.
      }
    }
  }
  return open("cpu");
}

Device Device::from_cuda(void* context) { return Device(runtime::wrap_cuda(context)); }
Device Device::from_opencl(void* context, void* device) { return Device(runtime::wrap_opencl(context, device)); }

const DeviceInfo& Device::info() const { return driver_->info(); }
void* Device::native() const { return driver_->native(); }
Stream Device::stream() const { return {*this, driver_->own_stream()}; }

Stream Device::new_stream() const {
  const runtime::Handle stream = driver_->new_stream();
  return {*this, stream.get(), stream};
}

Stream Device::wrap_stream(void* native) const {
  driver_->check_stream(native);
  return {*this, native};
}

void Stream::write(const MemoryView& to, const void* from, std::int64_t bytes) const {
  if (bytes == 0) return;
  if (from == nullptr) refuse("the source is null");
  device_.driver().write(native_, checked_place(device_, to, bytes, "the destination"), from, bytes);
}

void Stream::read(void* to, const MemoryView& from, std::int64_t bytes) const {
  if (bytes == 0) return;
  if (to == nullptr) refuse("the destination is null");
  device_.driver().read(native_, to, checked_place(device_, from, bytes, "the source"), bytes);
}

void Stream::copy(const MemoryView& to, const MemoryView& from, std::int64_t bytes) const {
  if (bytes == 0) return;
  device_.driver().copy(native_, checked_place(device_, to, bytes, "the destination"),
                        checked_place(device_, from, bytes, "the source"), bytes);
}

void Stream::synchronize() const { device_.driver().synchronize(native_); }

std::vector<double> Stream::time(const std::function<void()>& work, int repeats) const {
  if (repeats < 1) refuse("cannot time {} runs", repeats);
  return device_.driver().time(native_, work, repeats);
}

Buffer::Buffer(const Device& device, std::int64_t bytes) {
  const DeviceInfo& info = device.info();
  if (bytes < 0 || bytes > info.memory_bytes) {
    refuse("cannot allocate {} bytes on {}, which has {}", bytes, info.id, info.memory_bytes);
  }
  if (bytes > 0) owner_ = device.driver().allocate(bytes);
  memory_ = {.kind = info.kind, .handle = owner_.get(), .size = bytes, .device = info.index};
}

MemoryView Buffer::at(std::int64_t offset) const {
  MemoryView place = memory_;
  place.offset = offset;
  return place;
}

TensorView Buffer::view(const TensorType& type) const {
  return {at(type.origin_bytes()), type.dtype, type.shape, type.strides};
}

}  // namespace kiln
