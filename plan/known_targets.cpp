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

struct Processor {
  std::string_view name;
  int vector_bytes;
  int registers;
};

constexpr Processor kProcessors[] = {
    {"x86-64", 16, 16}, {"x86-64-v3", 32, 16}, {"x86-64-v4", 64, 32}, {"aarch64", 16, 32}};

template <class Row, std::size_t kCount>
const Row& row_named(const Row (&table)[kCount], std::string_view name, std::string_view target) {
  std::vector<std::string_view> names;
  for (const Row& row : table) {
    if (row.name == name) return row;
    names.push_back(row.name);
  }
  refuse("'{}' is not an architecture of the {} target; those are {}", name, target, fmt::join(names, ", "));
}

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

Target ptx_target(std::string_view architecture) { return target_of(row_named(kArchitectures, architecture, "ptx")); }

Target ptx_target(int capability) {
  const auto* const past = std::ranges::upper_bound(kArchitectures, capability, {}, &Architecture::capability);
  if (past == std::begin(kArchitectures)) {
    refuse("this GPU has compute capability {}.{}, and kiln needs 7.0 or later", capability / 10, capability % 10);
  }
  return target_of(past[-1]);
}

Target cpu_target(std::string_view architecture) {
  const auto [name, vector_bytes, registers] = row_named(kProcessors, architecture, "host");
  return {.architecture = std::string(name), .vector_bytes = vector_bytes, .register_bytes = vector_bytes * registers};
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
