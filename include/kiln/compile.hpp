#pragma once

#include <future>
#include <string>
#include <vector>

#include "kiln/kernel.hpp"
#include "kiln/spec.hpp"

namespace kiln {

struct CompileOptions {
  bool cache = true;  ///< Whether to read and write the caches in memory and on disk.
};

/// Any thread may compile, and two that ask for the same kernel compile it once.
KILN_API Kernel compile(const Spec& spec, const Device& device, const CompileOptions& options = {});
/// Compiles on another thread.
KILN_API std::future<Kernel> compile_async(Spec spec, Device device, const CompileOptions& options = {});
/// Compiles in parallel.
KILN_API std::vector<Kernel> compile_all(List<Spec> specs, const Device& device, const CompileOptions& options = {});

/// A kind of device to compile for, which need not be present.
struct TargetName {
  std::string backend;       ///< "opencl" (a GPU of any make), "ptx" or "host".
  std::string architecture;  ///< For "ptx": "sm_70" to "sm_90a", which is the default.
};

/// The contents of a bundle for `Kernel::load`: versioned, checksummed, and run with no compiler.
KILN_API std::string export_bundle(const Spec& spec, const TargetName& target);
KILN_API std::string export_bundle(const Spec& spec, const Device& device);

/// The cache on disk.
struct CacheInfo {
  std::string directory;
  std::string problem;  ///< Why it is not used; empty if it is.
  std::int64_t entries = 0;
  std::int64_t bytes = 0;
  std::int64_t limit_bytes = 0;
};
KILN_API CacheInfo cache_info();
/// Empties the caches in memory and on disk.
KILN_API void clear_cache();

/// How this process has come by its kernels so far.
struct CompileCounts {
  std::int64_t compiled = 0;
  std::int64_t from_disk = 0;
  std::int64_t from_memory = 0;
};
KILN_API CompileCounts compile_counts();

}  // namespace kiln
