#include <oneapi/tbb/blocked_range.h>
#include <oneapi/tbb/info.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>
#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "plan/known_targets.h"
#include "runtime/driver.h"
#include "runtime/host_code.h"
#include "runtime/scratch_pool.h"
#include "support/arithmetic.h"
#include "support/error.h"
#include "support/files.h"
#include "support/names.h"

namespace kiln::runtime {
namespace {

/// Below both of these, waking other threads costs more than it saves.
constexpr std::int64_t kSmallBytes = std::int64_t{1} << 19;
constexpr std::chrono::microseconds kSmallTime{20};

/// What KILN_THREADS asks for. Without it, launches use the threads of their caller's arena.
std::optional<int> thread_limit() {
  const std::string text = environment("KILN_THREADS");
  if (text.empty()) return std::nullopt;
  const std::int64_t threads = parse_integer(text).value_or(0);
  if (threads < 1) refuse("KILN_THREADS must be a positive whole number, not '{}'", text);
  return std::min<std::int64_t>(threads, tbb::info::default_concurrency());
}

class HostExecutable final : public Executable {
 public:
  explicit HostExecutable(const Plan& plan) : plan_(plan), code_(plan.code) {
    for (const Launch& launch : plan.launches) entries_.push_back(code_.entry(launch.kernel));
    std::int64_t bytes = plan.workspace_bytes;
    for (const auto* tensors : {&plan.inputs, &plan.outputs}) {
      for (const TensorInfo& tensor : *tensors) {
        bytes += std::min(tensor.type.elements(), kSmallBytes) * size_of(tensor.type.dtype);
      }
    }
    small_ = bytes < kSmallBytes || !plan.sizing.sizes.empty();
  }

  void run(void* /*stream*/, const Bindings& bindings) const override {
    for (auto entry = entries_.begin(); const Launch& launch : plan_.launches)
      run_groups(*entry++, bindings.words(launch).data(), launch.grid.groups * bindings.bricks(launch));
  }

 private:
  void run_groups(HostCode::Entry entry, void* const* arguments, std::int64_t groups) const {
    if (groups <= 1) return entry(arguments, 0, groups);
    std::int64_t done = 0;
    if (small_) {
      // Little data can still mean much arithmetic, which the time of a first share reveals.
      constexpr int kShares = 16;
      done = ceil_div(groups, kShares);
      const auto start = std::chrono::steady_clock::now();
      entry(arguments, 0, done);
      const auto elapsed = std::chrono::steady_clock::now() - start;
      if (elapsed * (groups - done) < kSmallTime * done) return entry(arguments, done, groups);
    }
    const auto share_out = [&] {
      tbb::parallel_for(tbb::blocked_range<std::int64_t>(done, groups),
                        [&](const auto& range) { entry(arguments, range.begin(), range.end()); });
    };
    static const std::optional<int> limit = thread_limit();
    // Isolated, so that a caller that is itself a task takes up no other task of its own while it waits.
    if (!limit) return tbb::this_task_arena::isolate(share_out);
    static tbb::task_arena limited(*limit);
    limited.execute(share_out);
  }

  const Plan& plan_;
  HostCode code_;
  std::vector<HostCode::Entry> entries_;  ///< For each launch.
  bool small_;
};

class HostDriver final : public Driver {
 public:
  HostDriver() {
    info_ = host_devices().devices.front();
    const std::string imitated = environment("KILN_SCHEDULES_OF");
    target_ = cpu_target(imitated.empty() ? info_.architecture : imitated);
    target_.architecture = info_.architecture;
    target_.processors = thread_limit().value_or(info_.processors);
  }

  std::unique_ptr<Executable> load(const Plan& plan) override { return std::make_unique<HostExecutable>(plan); }

  Handle allocate(std::int64_t bytes) override {
    constexpr std::int64_t kCacheLine = 64;
    void* const memory = std::aligned_alloc(kCacheLine, round_up(bytes, kCacheLine));
    if (memory == nullptr) throw Error(fmt::format("the host has no room for {} bytes", bytes));
    return {memory, std::free};
  }
  Handle borrow(void* stream, std::int64_t bytes) override { return scratch_.borrow(*this, stream, bytes); }

  void write(void* /*stream*/, Place to, const void* from, std::int64_t bytes) override {
    std::memmove(to.pointer(), from, bytes);
  }
  void read(void* /*stream*/, void* to, Place from, std::int64_t bytes) override {
    std::memmove(to, from.pointer(), bytes);
  }
  void copy(void* stream, Place to, Place from, std::int64_t bytes) override {
    read(stream, to.pointer(), from, bytes);
  }

 private:
  ScratchPool scratch_;
};

std::string processor_name() {
  std::ifstream processors("/proc/cpuinfo");
  for (std::string line; std::getline(processors, line);) {
    const std::size_t colon = line.find(": ");
    if (line.starts_with("model name") && colon != std::string::npos) return line.substr(colon + 2);
  }
  return "host processor";
}

}  // namespace

const Inventory& host_devices() {
  static const Inventory inventory{.devices = {{.id = "cpu",
                                                .kind = DeviceKind::cpu,
                                                .name = processor_name(),
                                                .driver = "built in",
                                                .architecture = std::string(host_architecture()),
                                                .processors = tbb::info::default_concurrency(),
                                                .memory_bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)}}};
  return inventory;
}

std::shared_ptr<Driver> open_host(int /*index*/) { return std::make_shared<HostDriver>(); }

}  // namespace kiln::runtime
