#pragma once

#include <string>
#include <string_view>

namespace kiln {

inline constexpr std::size_t kDigestLength = 32;

/// A 128-bit hash as hexadecimal digits, the same on every machine. It detects accidents, not forgery.
std::string digest(std::string_view bytes);

}  // namespace kiln
