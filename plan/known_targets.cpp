#include "plan/known_targets.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "support/error.h"

namespace kiln {
namespace {

struct Architecture {
  std::string_view name;
  int capability;
  int generation;
  int processors;
  int resident_threads;
  int local_kibibytes;
};

// Only "sm_90a" has the hardware operations of generation 90, and it runs on nothing later.
constexpr Architecture kArchitectures[] = {
    {"sm_70", 70, 70, 80, 2048, 96},   {"sm_75", 75, 75, 40, 1024, 64},  {"sm_80", 80, 80, 108, 2048, 163},
    {"sm_86", 86, 86, 84, 1536, 99},   {"sm_89", 89, 89, 128, 1536, 99}, {"sm_90a", 90, 90, 132, 2048, 227},
    {"sm_90", 91, 89, 132, 2048, 227},
};

static_assert(kArchitectures[0].capability == kOldestCapability);

Target target_of(const Architecture& architecture) {
  Target target = opencl_gpu_target();
  target.backend = Backend::ptx;
  target.architecture = architecture.name;
  target.generation = architecture.generation;
  target.processors = architecture.processors;
  target.max_threads = 1024;
  target.resident_threads = architecture.resident_threads;
  target.subgroup_size = 32;
  target.local_bytes = std::int64_t{1024} * architecture.local_kibibytes;
  target.cooperative = true;
  return target;
}

}  // namespace

Target ptx_target(std::string_view architecture) {
  std::vector<std::string_view> names;
  for (const Architecture& known : kArchitectures) {
    if (known.name == architecture) return target_of(known);
    names.push_back(known.name);
  }
  refuse("'{}' is not an architecture of the ptx target; those are {}", architecture, fmt::join(names, ", "));
}

Target ptx_target(int capability) {
  const auto* const past = std::ranges::upper_bound(kArchitectures, capability, {}, &Architecture::capability);
  if (past == std::begin(kArchitectures)) {
    refuse("this GPU has compute capability {}.{}, and kiln needs 7.0 or later", capability / 10, capability % 10);
  }
  return target_of(past[-1]);
}

Target opencl_gpu_target() {
  return {.backend = Backend::opencl,
          .processors = 64,
          .max_threads = 256,
          .resident_threads = 2048,
          .register_bytes = 1000,
          .local_bytes = 32768,
          .unaligned_vectors = false};
}

Target emulated_gpu_target() {
  Target target = opencl_gpu_target();
  target.generation = 90;
  target.processors = 8;
  target.subgroup_size = 32;
  target.local_bytes = 49152;
  return target;
}

}  // namespace kiln
