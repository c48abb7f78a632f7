#pragma once

#include <cstddef>
#include <cstdint>

/// Past any of these a program is refused, before it costs much time, memory or stack.
namespace kiln::language {

inline constexpr std::size_t kMaxSourceBytes = 1 << 20;
inline constexpr int kMaxNesting = 256;        ///< Of brackets and `if`s in the text, and of calls.
inline constexpr int kMaxInlinedDepth = 2048;  ///< Of expressions within expressions, through calls.
inline constexpr int kMaxNodes = 1'000'000;    ///< After inlining.
inline constexpr int kMaxTableEntries = 4096;  ///< Of a list that an index subscripts, which is in constant memory.
inline constexpr std::int64_t kMaxBytes = std::int64_t{1} << 62;  ///< Of a tensor.

}  // namespace kiln::language
