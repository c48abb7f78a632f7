#pragma once

#include <span>
#include <string>

#include "ir/kernel.h"
#include "plan/target.h"

namespace kiln::codegen {

/// One OpenCL C file: `heading` as a comment, the helper functions that the kernels use, and the kernels.
std::string print_opencl_c(std::span<const kir::Kernel> kernels, const Target& target, std::string_view heading);

}  // namespace kiln::codegen
