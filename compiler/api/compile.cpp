#include "kiln/compile.hpp"

#include <algorithm>
#include <atomic>
#include <optional>

#include "compiler/apply_lock.h"
#include "compiler/disk_cache.h"
#include "compiler/dump.h"
#include "compiler/pipeline.h"
#include "compiler/targets.h"
#include "plan/serialize.h"
#include "runtime/loaded_plan.h"
#include "support/build_id.h"
#include "support/error.h"
#include "support/shared_cache.h"

namespace kiln {
namespace {

using compiler::DiskCache;

/// What the process remembers. It holds plans and no driver's object, so the application may close its own contexts.
struct Memory {
  static constexpr std::size_t kCapacityBytes = std::size_t{32} << 20;

  SharedCache<Plan> plans{kCapacityBytes, [](const Plan& plan) {
                            constexpr std::size_t kOtherBytes = 4096;
                            return kOtherBytes + plan.source.size() + plan.code.size() + plan.binary.size();
                          }};
  std::atomic<std::int64_t> compiled;
  std::atomic<std::int64_t> from_disk;
  std::atomic<std::int64_t> from_memory;
};

/// Never destroyed, since other threads may still be compiling at exit.
Memory& memory() {
  static auto* const instance = new Memory;
  return *instance;
}

Kernel build(const Spec& spec, const Device& device, bool keep_binary) {
  const auto plan = std::make_shared<Plan>(compiler::run_pipeline(spec, device.driver().target()).plan);
  compiler::dump_if_asked(spec, *plan);  // Before the driver can reject it.
  Kernel kernel = runtime::load(plan, device);
  if (keep_binary) plan->binary = kernel.loaded().executable->binary();
  ++memory().compiled;
  return kernel;
}

std::optional<Kernel> load_stored(std::optional<Plan> plan, const Device& device) {
  try {
    if (plan) return runtime::load(std::make_shared<Plan>(std::move(*plan)), device);
  } catch (const Error&) {
    return std::nullopt;  // The driver no longer takes its own binary.
  }
  return std::nullopt;
}

Kernel load_or_build(const Spec& spec, const Device& device, const std::string& key) {
  const DiskCache disk = DiskCache::from_environment();
  if (std::optional<Kernel> stored = load_stored(disk.find(key), device)) {
    compiler::dump_if_asked(spec, *stored->loaded().plan);
    ++memory().from_disk;
    return *stored;
  }
  Kernel kernel = build(spec, device, /*keep_binary=*/true);
  disk.store(key, *kernel.loaded().plan);
  return kernel;
}

std::string bundle_of(const Spec& spec, const Target& target, const std::string& device_name) {
  return serialize(compiler::run_pipeline(compiler::apply_lock(spec, target, device_name).spec, target).plan);
}

}  // namespace

Kernel compile(const Spec& given, const Device& device, const CompileOptions& options) {
  const Spec spec = compiler::apply_lock(given, device.driver().target(), device.info().name).spec;
  if (!options.cache) return build(spec, device, /*keep_binary=*/false);
  const std::string key = compiler::cache_key(spec, device.driver().target(), device.info(), build_id());
  std::optional<Kernel> kernel;
  const auto plan =
      memory().plans.get(key, [&] { return kernel.emplace(load_or_build(spec, device, key)).loaded().plan; });
  if (kernel) return *kernel;
  compiler::dump_if_asked(spec, *plan);
  ++memory().from_memory;
  return runtime::load(plan, device);
}

std::future<Kernel> compile_async(Spec spec, Device device, const CompileOptions& options) {
  return std::async(std::launch::async, compile, std::move(spec), std::move(device), options);
}

std::vector<Kernel> compile_all(List<Spec> specs, const Device& device, const CompileOptions& options) {
  std::vector<Kernel> kernels(specs.size(), Kernel(nullptr));
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < specs.size(); i = next++) kernels[i] = compile(specs[i], device, options);
  };
  const auto cores = static_cast<std::size_t>(runtime::host_devices().devices.front().processors);
  std::vector<std::future<void>> workers(std::min(specs.size(), cores));
  for (std::future<void>& worker : workers) worker = std::async(std::launch::async, work);
  for (std::future<void>& worker : workers) worker.get();
  return kernels;
}

std::string export_bundle(const Spec& spec, const TargetName& target) {
  return bundle_of(spec, compiler::target_named(target), "");
}

std::string export_bundle(const Spec& spec, const Device& device) {
  return bundle_of(spec, device.driver().target(), device.info().name);
}

CacheInfo cache_info() { return DiskCache::from_environment().info(); }

void clear_cache() {
  memory().plans.clear();
  DiskCache::from_environment().clear();
}

CompileCounts compile_counts() { return {memory().compiled, memory().from_disk, memory().from_memory}; }

}  // namespace kiln
