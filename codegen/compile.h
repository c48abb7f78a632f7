#pragma once

#include <string>

#include "plan/target.h"

namespace kiln::codegen {

/// Compiles the text of `print_opencl_c` in this process, to what `Plan::code` holds. Any thread may call it.
std::string compile(const std::string& source, const Target& target);

/// The optimized LLVM IR behind `compile`, as text.
std::string llvm_ir(const std::string& source, const Target& target);

}  // namespace kiln::codegen
