#pragma once

#include <string>
#include <string_view>

#include "kiln/host_tensor.hpp"

namespace kiln::cli {

/// Reads NumPy's format: versions 1 to 3, in C or Fortran order and either byte order.
HostTensor decode_npy(std::string_view file);

/// Takes a row-major tensor. NumPy has no `bf16`, so that is written as `f32`.
std::string encode_npy(const HostTensor& array);

}  // namespace kiln::cli
