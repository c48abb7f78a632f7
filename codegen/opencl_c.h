#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"
#include "plan/target.h"

namespace kiln::codegen {

/// One OpenCL C file: `heading` as a comment, the helper functions that the kernels use, and the kernels.
std::string print_opencl_c(std::span<const kir::Kernel> kernels, const Target& target, std::string_view heading);

/// How to launch the printed kernel: its own grid, with the dynamic local memory that it needs on this target.
Grid launch_grid(const kir::Kernel& kernel, const Target& target);

}  // namespace kiln::codegen
