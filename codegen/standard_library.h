#pragma once

#include <string>
#include <string_view>

#include "plan/target.h"

namespace kiln::codegen {

/// The part of OpenCL C's library that `source` may use, for Clang, which has none for PTX or the host. It also
/// declares the `__kiln_` functions that `lower_intrinsics` replaces.
std::string standard_library(Backend backend, std::string_view source);

}  // namespace kiln::codegen
