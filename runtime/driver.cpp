#include "runtime/driver.h"

#include <bit>
#include <chrono>
#include <limits>

namespace kiln::runtime {

std::array<void*, kMaxArguments> Bindings::words(const Launch& launch) const {
  std::array<void*, kMaxArguments> result;
  void** next = result.data();
  for (const Argument& argument : launch.arguments) *next++ = (*this)[argument].pointer();
  for (const int number : launch.sizes) *next++ = std::bit_cast<void*>(std::uintptr_t{size(number)});
  return result;
}

std::vector<double> Driver::time(void* stream, const std::function<void()>& work, int repeats) {
  std::vector<double> seconds(repeats);
  synchronize(stream);
  for (double& run : seconds) {
    const auto start = std::chrono::steady_clock::now();
    work();
    synchronize(stream);
    run = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  return seconds;
}

std::optional<Location> Driver::locate(const MemoryView& memory) const {
  constexpr std::int64_t kUnknown = std::numeric_limits<std::int64_t>::max();
  const bool known = memory.size >= 0;
  return Location{.space = nullptr,
                  .address = reinterpret_cast<std::intptr_t>(memory.handle) + memory.offset,
                  .bytes_before = known ? memory.offset : kUnknown,
                  .bytes_after = known ? memory.size - memory.offset : kUnknown};
}

}  // namespace kiln::runtime
