#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// clang-format off
constexpr Helper kHelpers[] = {
// Signed integers wrap. Clang is told so; a driver's compiler cannot be.
{"add", kOpenCl | kSigned, "$T $self($T a, $T b) { return as_$T(as_$U(a) + as_$U(b)); }"},
{"subtract", kOpenCl | kSigned, "$T $self($T a, $T b) { return as_$T(as_$U(a) - as_$U(b)); }"},
{"multiply", kOpenCl | kSigned, "$T $self($T a, $T b) { return as_$T(as_$U(a) * as_$U(b)); }"},
{"negate", kOpenCl | kSigned, "$T $self($T x) { return as_$T(-as_$U(x)); }"},

{"abs", kReal, "fabs"},
{"abs", kSigned, "$T $self($T x) { return x < 0 ? as_$T(-as_$U(x)) : x; }"},
{"floor", kReal, "floor"},
{"ceil", kReal, "ceil"},
{"round", kReal, "rint"},

// With a constant second operand, each of the portable forms is one instruction on x86.
{"min", kSm80 | kF32, "$T $self($T a, $T b) { return $vector($each(__nvvm_fmin_nan_f(a@, b@))); }"},
{"min", kCpu | kReal | kVector, "$T $self($T a, $T b) { return as_$T(as_$I(b < a ? b : a) | (b != b)); }"},
{"min", kReal, "$T $self($T a, $T b) {\n  const $T least = b < a ? b : a;\n  return b != b ? b : least;\n}"},
{"min", kAlways, "min"},
{"max", kSm80 | kF32, "$T $self($T a, $T b) { return $vector($each(__nvvm_fmax_nan_f(a@, b@))); }"},
{"max", kCpu | kReal | kVector, "$T $self($T a, $T b) { return as_$T(as_$I(b > a ? b : a) | (b != b)); }"},
{"max", kReal, "$T $self($T a, $T b) {\n  const $T most = b > a ? b : a;\n  return b != b ? b : most;\n}"},
{"max", kAlways, "max"},
{"clamp", kReal, "$T $self($T x, $E low, $E high) { return $min($max(x, $vector(low)), $vector(high)); }"},

{"divide", kPtx | kF32 | kScalar, R"(
$T $self($T a, $T b) {
  $T quotient;
  __asm__("div.full.f32 %0, %1, %2;" : "=f"(quotient) : "f"(a), "f"(b));
  return quotient;
})"},
{"divide", kPtx | kF32, "$T $self($T a, $T b) { return $vector($each($divide(a@, b@))); }"},
// For a divisor that is no denormal. One whose reciprocal is a denormal may count as infinite.
{"quotient", kPtx | kF32, "$T $self($T a, $T b) { return a * $vector($each(__nvvm_rcp_approx_ftz_f(b@))); }"},
{"quotient", kReal, "$T $self($T a, $T b) { return a / b; }"},
{"sqrt", kPtx | kF32, "$T $self($T x) { return $vector($each(__nvvm_sqrt_approx_f(x@))); }"},
{"sqrt", kReal, "sqrt"},
{"rsqrt", kPtx | kF32, "$T $self($T x) { return $vector($each(__nvvm_rsqrt_approx_f(x@))); }"},
{"rsqrt", kOpenCl | kF32, "rsqrt"},
{"rsqrt", kReal, "$T $self($T x) { return 1.0 / sqrt(x); }"},

// The exact remainder of |a| / |b|. Each round takes off a multiple of |b| whose quotient a real holds exactly.
{"magnitude_remainder", kReal, R"(
$T $self($T a, $T b) {
  const $T divisor = fabs(b);
  $T rest = (fabs(a) < INFINITY) & (divisor > 0.0) ? fabs(a) : NAN;
  while ($any(rest >= divisor)) {
    $T part = divisor;
    while ($any(part * 0x1p20f < rest)) part = part * 0x1p20f < rest ? part * 0x1p20f : part;
    const $T left = fma(-rint(rest / part), part, rest);
    rest = rest >= divisor ? (left < 0.0 ? left + part : left) : rest;
  }
  return rest;
})"},
{"remainder", kReal, R"(
$T $self($T a, $T b) {
  const $T rest = $magnitude_remainder(a, b);
  return copysign((rest != 0.0) & ((a < 0.0) != (b < 0.0)) ? fabs(b) - rest : rest, b);
})"},
{"remainder", kSigned, R"(
$T $self($T a, $T b) {
  const $T rest = a % ((b == 0) | (b == -1) ? ($T)(1) : b);
  return rest + ((rest != 0) & ((rest ^ b) < 0) ? b : ($T)(0));
})"},
{"remainder", kUnsigned, "$T $self($T a, $T b) { return a % max(b, ($T)(1)); }"},
{"floor_divide", kReal, R"(
$T $self($T a, $T b) {
  const $T rest = $magnitude_remainder(a, b);
  const $T whole = rint((a - copysign(rest, a)) / b);
  return b == 0.0 ? a / b : (rest != 0.0) & ((a < 0.0) != (b < 0.0)) ? whole - 1.0 : whole;
})"},
{"floor_divide", kSigned, R"(
$T $self($T a, $T b) {
  const $T divisor = (b == 0) | (b == -1) ? ($T)(1) : b;
  const $T whole = a / divisor, rest = a - whole * divisor;
  const $T rounded = whole - ((rest != 0) & ((rest ^ b) < 0) ? ($T)(1) : ($T)(0));
  return b == divisor ? rounded : as_$T(as_$U(a) * as_$U(b));
})"},
{"floor_divide", kUnsigned, "$T $self($T a, $T b) { return b == 0 ? ($T)(0) : a / max(b, ($T)(1)); }"},

{"pow", kUnsigned, R"(
$T $self($T base, $T exponent) {
  $T power = 1;
  for (; $any(exponent != 0); exponent >>= 1, base *= base) power = (exponent & 1) != 0 ? power * base : power;
  return power;
})"},
{"pow", kSigned, R"(
$T $self($T base, $T exponent) {
  $U power = 1, square = as_$U(base), rest = as_$U(exponent < 0 ? exponent & 1 : exponent);
  for (; $any(rest != 0); rest >>= 1, square *= square) power = (rest & 1) != 0 ? power * square : power;
  return (exponent < 0) & (base != 1) & (base != -1) ? ($T)(0) : as_$T(power);
})"},

// OpenCL C takes a count modulo the width; kiln shifts every bit out.
{"shift_left", kAlways, R"(
$T $self($T a, $T count) { return as_$U(count) < 8 * (uint)sizeof($E) ? as_$T(as_$U(a) << as_$U(count)) : ($T)(0); })"},
{"shift_right", kSigned, R"(
$T $self($T a, $T count) { return a >> as_$T(min(as_$U(count), ($U)(8 * sizeof($E) - 1))); })"},
{"shift_right", kUnsigned, R"(
$T $self($T a, $T count) { return count < 8 * (uint)sizeof($E) ? a >> count : ($T)(0); })"},

// Of the result of a comparison. Lane by lane on PTX, where the lanes are separate predicates.
{"any", kScalar, "bool $self(int test) { return test; }"},
{"any", kPtx, "bool $self($I test) {\n  bool found = false;\n  $each(found |= test@ < 0;)\n  return found;\n}"},
{"any", kAlways, "any"},
{"all", kScalar, "bool $self(int test) { return test; }"},
{"all", kPtx, "bool $self($I test) { return !$any(~test); }"},
{"all", kAlways, "all"},
};
// clang-format on

}  // namespace

std::span<const Helper> arithmetic_helpers() { return kHelpers; }

}  // namespace kiln::codegen
