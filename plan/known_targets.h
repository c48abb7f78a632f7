#pragma once

#include <string_view>

#include "plan/target.h"

/// Targets that need no device. A driver starts from one of these and fills in what its device reports.
namespace kiln {

/// Of the NVIDIA GPUs that kiln compiles for, times ten.
inline constexpr int kOldestCapability = 70;

/// The leading NVIDIA GPU of an architecture, such as "sm_90a".
Target ptx_target(std::string_view architecture);
/// The best architecture whose code runs on this compute capability, times ten.
Target ptx_target(int capability);

/// One core of a processor, such as "x86-64-v3".
Target cpu_target(std::string_view architecture);

/// A GPU of any make, by what OpenCL 1.2 has on all of them.
Target opencl_gpu_target();

/// A GPU with subgroups and tensor cores in their portable spellings, which any OpenCL device can run.
Target emulated_gpu_target();

}  // namespace kiln
