#pragma once

#include <cstdint>
#include <string>

namespace kiln {

/// What compiles the OpenCL C text.
enum class Backend : std::uint8_t { opencl, ptx, host };

/// Plain data about a device. Templates ask it what exists, never what the device is called.
struct Target {
  Backend backend = Backend::host;
  std::string architecture;  ///< "sm_90a", or the host processor's name. Only code generation reads it.
  /// NVIDIA's compute capability times ten, which dates the hardware operations that exist; 0 on other devices. With
  /// the OpenCL back end, they are emulated through their portable spellings.
  int generation = 0;

  int processors = 1;             ///< Multiprocessors, or cores.
  int max_threads = 1;            ///< In one work-group. A CPU has 1.
  int resident_threads = 1;       ///< On one processor at a time.
  int subgroup_size = 1;          ///< Threads that can exchange values without memory; 1 if none can.
  int vector_bytes = 16;          ///< The widest access to memory.
  int register_bytes = 512;       ///< What one thread can hold without spilling.
  std::int64_t local_bytes = 0;   ///< The most local memory that one work-group can have.
  bool unaligned_vectors = true;  ///< Whether a vector access is fast at any element's address.
  bool cooperative = false;       ///< Whether a launch can keep all its work-groups resident, to wait for each other.
  bool has_f64 = true;

  /// Whether work is spread over the threads of work-groups, as on a GPU, or else over vector lanes and loops.
  bool is_simt() const { return max_threads > 1; }
  /// The most work-groups that can form a cluster.
  int max_cluster() const { return backend == Backend::ptx && generation >= 90 ? 8 : 1; }
  /// Whether a kernel may be started before the one ahead of it has ended, and waits for that one by itself.
  bool overlaps_launches() const { return backend == Backend::ptx && generation >= 90; }
  bool operator==(const Target&) const = default;
};

}  // namespace kiln
