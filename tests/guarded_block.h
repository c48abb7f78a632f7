#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

#include "kiln/device.hpp"

namespace kiln::testing {

/// Device memory that starts as NaN. On the host it ends, or else starts, at a page that cannot be touched.
class GuardedBlock {
 public:
  GuardedBlock(const Device& device, std::int64_t bytes, bool guard_start = false) {
    if (device.info().kind == DeviceKind::cpu) {
      const std::int64_t page = sysconf(_SC_PAGESIZE);
      const std::int64_t usable = (bytes / page + 1) * page;
      auto* start =
          static_cast<std::byte*>(mmap(nullptr, usable + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
      if (start == MAP_FAILED) throw std::bad_alloc();
      pages_.reset(start, [=](void* all) { munmap(all, usable + 2 * page); });
      if (mprotect(start + page, usable, PROT_READ | PROT_WRITE) != 0) throw std::bad_alloc();
      const std::int64_t slack = guard_start ? 0 : (usable - bytes) / kAlignment * kAlignment;
      memory_ = {.handle = start + page + slack, .size = bytes};
    } else {
      memory_ = buffer_ = Buffer(device, bytes);
    }
    device.stream().write(memory_, std::vector<unsigned char>(bytes, 0xff).data(), bytes);
  }

  const MemoryView& memory() const { return memory_; }
  /// A tensor whose storage starts `offset` bytes into the block.
  TensorView view(const TensorType& type, std::int64_t offset = 0) const {
    MemoryView origin = memory_;
    origin.offset += offset + type.origin_bytes();
    return {origin, type.dtype, type.shape, type.strides};
  }

 private:
  std::shared_ptr<void> pages_;
  Buffer buffer_;
  MemoryView memory_;
};

}  // namespace kiln::testing
