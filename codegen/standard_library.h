#pragma once

#include <string>

#include "plan/target.h"

namespace kiln::codegen {

/// The part of OpenCL C's library that generated code uses, for Clang, which has none for PTX or the host. It also
/// declares the `__kiln_` functions that `lower_intrinsics` replaces.
std::string standard_library(Backend backend);

}  // namespace kiln::codegen
