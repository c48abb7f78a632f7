#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace kiln::codegen {

/// What can be true of a target, and of the type that a helper is wanted for.
enum Trait : std::uint16_t {
  kAlways = 0,
  kOpenCl = 1U << 0U,
  kPtx = 1U << 1U,
  kHost = 1U << 2U,
  kSm80 = 1U << 3U,  ///< PTX for generation 80 or later.
  kScalar = 1U << 4U,
  kVector = 1U << 5U,
  kReal = 1U << 6U,
  kSigned = 1U << 7U,
  kUnsigned = 1U << 8U,
  kF16 = 1U << 9U,
  kBf16 = 1U << 10U,
  kF32 = 1U << 11U,
  kF64 = 1U << 12U,
  k64Bits = 1U << 13U,
  kUnaligned = 1U << 14U,  ///< `Target::unaligned_vectors`.
  kCpu = 1U << 15U,        ///< The host, or an OpenCL driver for a CPU.
};

/// One spelling of a function that kernels call. Of the rows with one name, the first whose traits all hold is used. A
/// row that is named after an `ir::Operator` spells that operator.
///
/// The text is the name of a function that OpenCL C has, or else a definition, in which these are replaced:
/// - `$self`: its name, which ends in its type. `$name`: a constant, or another helper for the same type.
/// - `$T`: the type. `$E`: its element. `$N`: its lane count, empty for a scalar. `$S`: the address space.
/// - `$I`, `$U`: the signed and the unsigned integer type of the same shape.
/// - `$each(text)`: a list of the text for each lane, in which `@` selects the lane, `#` is its number and the type is
///   the scalar. `$pairs(text)`: the same for each two lanes.
/// - `$vector(text)`: a vector of one operand, or of a list with one for each lane. For a scalar, just the operand.
/// - Real literals, which get the precision of the type.
struct Helper {
  std::string_view name;
  unsigned traits;
  std::string_view text;
};

std::span<const Helper> arithmetic_helpers();
std::span<const Helper> conversion_helpers();
std::span<const Helper> exponential_helpers();
std::span<const Helper> trigonometric_helpers();
std::span<const Helper> memory_helpers();
std::span<const Helper> thread_helpers();

}  // namespace kiln::codegen
