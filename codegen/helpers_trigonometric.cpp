#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// Every function here keeps OpenCL's full-profile bound over the whole range. Only huge angles take a branch.
// clang-format off
constexpr Helper kHelpers[] = {
// sin(r + quarters * pi / 2), for |r| up to pi / 4.
{"reduced_sine", kReal, R"(
$T $self($T r, $U quarters) {
  const $T z = r * r, sine = fma(r * z, $sin_polynomial(z), r), cosine = z * $cos_polynomial(z) + 1.0;
  const $T value = (quarters & 1) != 0 ? cosine : sine;
  return as_$T(as_$U(value) ^ (quarters >> 1 << (8 * sizeof($E) - 1)));
})"},

{"mul_hi", kOpenCl, "mul_hi"},
{"mul_hi", kPtx, "__nvvm_mulhi_ull"},
{"mul_hi", kHost, "ulong $self(ulong a, ulong b) { return (unsigned __int128)a * b >> 64; }"},
{"turns_per_radian", kReal, "__constant ulong $self[] = {$turn_bits};"},
// 64 bits of 1 / (2 pi), from the given one on.
{"turn_word", kReal, R"(
ulong $self(int bit) {
  return $turns_per_radian[bit / 64] << bit % 64 | $turns_per_radian[bit / 64 + 1] >> 1 >> (63 - bit % 64);
})"},
// Payne and Hanek's reduction: the mantissa times those bits of 1 / (2 pi) that do not give whole turns. It passes on
// `usual` for an angle that needs none of this.
{"huge_sine", kReal | kScalar, R"(
__attribute__((noinline)) $T $self($T x, uint quarters, $T usual) {
  if (!(fabs(x) > $angle_limit && fabs(x) < INFINITY)) return usual;
  const ulong bits = as_$U(fabs(x)), unit = 1uL << $mantissa_bits, mantissa = bits % unit + unit;
  const int first = (int)(bits / unit) - $bias - $mantissa_bits + 64;
  const ulong middle = $turn_word(first + 64), product = mantissa * middle;
  const ulong low = product + $mul_hi(mantissa, $turn_word(first + 128));
  const ulong high = mantissa * $turn_word(first) + $mul_hi(mantissa, middle) + (low < product) + (low >> 63);
  const ulong nearest = (high + (1uL << 61)) >> 62;
  const long fraction = as_long(high - (nearest << 62));
  const $T head = fraction, tail = ($T)(fraction - (long)head) + ($T)as_long(low) * 0x1p-64f;
  const $T r = fma(head, $half_pi, fma(head, $half_pi_rest, tail * $half_pi)) * 0x1p-62f;
  return x < 0.0 ? $reduced_sine(-r, quarters - nearest) : $reduced_sine(r, quarters + nearest);
})"},
{"huge_sine", kReal, R"(
__attribute__((noinline)) $T $self($T x, uint quarters, $T usual) {
  return $vector($each($huge_sine(x@, quarters, usual@)));
})"},
// sin(x + quarters * pi / 2).
{"turned_sine", kReal, R"(
$T $self($T x, uint quarters) {
  const $T rounded = x * $two_over_pi + $rounder, minus_n = $rounder - rounded;
  const $T r = fma(minus_n, $vector($half_pi_last), fma(minus_n, $vector($half_pi_rest), fma(minus_n, $vector($half_pi), x)));
  const $T usual = $reduced_sine(r, as_$U(rounded) + quarters);
  if (__builtin_expect($any(fabs(x) > $angle_limit), 0)) return $huge_sine(x, quarters, usual);
  return usual;
})"},
{"sin", kReal, "$T $self($T x) { return $turned_sine(x, 0); }"},
{"cos", kReal, "$T $self($T x) { return $turned_sine(x, 1); }"},
{"tan", kReal, "$T $self($T x) { return $turned_sine(x, 0) / $turned_sine(x, 1); }"},

// The angle in the first quadrant whose tangent is t, or 1 / t if it is `steep`.
{"octant_atan", kReal, R"(
$T $self($T t, $I steep) {
  const $T z = t * t, angle = fma(t * z, $atan_polynomial(z), t);
  return steep ? $half_pi - (angle - $half_pi_rest) : angle;
})"},
{"atan", kReal, R"(
$T $self($T x) {
  const $T a = fabs(x), inverse = $quotient($vector(1.0), a);
  return copysign($octant_atan(a > 1.0 ? inverse : a, a > 1.0), x);
})"},
// Equal magnitudes are set apart, since they include 0 / 0 and inf / inf.
{"atan2", kReal, R"(
$T $self($T y, $T x) {
  const $T up = fabs(y), across = fabs(x), ratio = (up > across ? across : up) / (up > across ? up : across);
  const $T angle = $octant_atan(up != across ? ratio : up == 0.0 ? up : $vector(1.0), up > across);
  return copysign(as_$I(x) < 0 ? 2.0 * $half_pi - (angle - 2.0 * $half_pi_rest) : angle, y);
})"},

// asin(a) below 0.6, and above it acos(a) / 2 = asin(sqrt((1 - a) / 2)).
{"reduced_asin", kReal, R"(
$T $self($T a) {
  const $T z = a < 0.6 ? a * a : 0.5 - 0.5 * a, root = $sqrt(z), t = a < 0.6 ? a : root;
  return fma(t * z, $asin_polynomial(z), t);
})"},
{"asin", kReal, R"(
$T $self($T x) {
  const $T angle = $reduced_asin(fabs(x)), complement = $half_pi - (2.0 * angle - $half_pi_rest);
  return copysign(fabs(x) < 0.6 ? angle : complement, x);
})"},
{"acos", kReal, R"(
$T $self($T x) {
  const $T angle = $reduced_asin(fabs(x)), near_end = 2.0 * (x < 0.0 ? $half_pi - (angle - $half_pi_rest) : angle);
  return fabs(x) < 0.6 ? $half_pi - (copysign(angle, x) - $half_pi_rest) : near_end;
})"},
};
// clang-format on

}  // namespace

std::span<const Helper> trigonometric_helpers() { return kHelpers; }

}  // namespace kiln::codegen
