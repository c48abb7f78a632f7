#pragma once

#include <string>
#include <string_view>

#include "kiln/host_tensor.hpp"

namespace kiln::cli {

/// The samples of a PNG file as `u8[H, W, C]`: grey, grey and alpha, RGB or RGBA. A palette is looked up, and other
/// depths are scaled to 8 bits.
HostTensor decode_png(std::string_view file);

/// Refuses a type other than `u8[H, W]`, or `u8[H, W, C]` with 1 to 4 channels.
void require_image(const TensorType& type);

/// Takes a row-major tensor.
std::string encode_png(const HostTensor& image);

}  // namespace kiln::cli
