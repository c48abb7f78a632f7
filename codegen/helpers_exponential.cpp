#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// Every function here keeps OpenCL's full-profile bound over the whole range, without a branch. A product whose
// rounding matters is only ever an operand of `fma`, so no compiler's choice of fused multiply-adds can upset it.
// clang-format off
constexpr Helper kHelpers[] = {
// exp(x) = 2^n exp(r). `n` travels in the low bits of a real, with twice the exponent's bias added.
{"binades", kReal, "$T $self($T x) { return x * $log2_e + ($rounder + 2 * $bias); }"},
{"exp_remainder", kReal, R"(
$T $self($T x, $T binades) {
  const $T minus_n = ($rounder + 2 * $bias) - binades;
  return fma(minus_n, $vector($ln2_rest), fma(minus_n, $vector($ln2), x));
})"},
{"reduced_exp", kReal, "$T $self($T r) { return ($expm1_polynomial(r) * r + 1.0) * r + 1.0; }"},
// In two factors, to reach both the denormals and infinity.
{"scaled", kReal, R"(
$T $self($T value, $T binades) {
  const $U both = as_$U(binades), first = both >> 1;
  return value * as_$T(first << $mantissa_bits) * as_$T((both - first) << $mantissa_bits);
})"},
{"scaled_exp", kReal, "$T $self($T r, $T binades) { return $scaled($reduced_exp(r), binades); }"},
// exp(x + rest), where `rest` is tiny.
{"exp_of_sum", kReal, R"(
$T $self($T x, $T rest) {
  const $T binades = $binades(x);
  return $scaled_exp($exp_remainder(x, binades) + rest, binades);
})"},
{"ex2", kPtx | kF32, "$T $self($T x) { return $vector($each(__nvvm_ex2_approx_ftz_f(x@))); }"},

// The hardware takes any remainder, so only `n` is limited, by a saturation that costs nothing.
{"exp", kPtx | kF32, R"(
$T $self($T x) {
  const $T position = x * ($log2_e / 252.0) + 0.5;
  const $T biased = $vector($each(__nvvm_saturate_f(position@))) * 252.0 + ($rounder + 1.0);
  const $T r = fma(x, $vector($log2_e_rest), fma(x, $vector($log2_e), ($rounder + $bias) - biased));
  return $ex2(r) * as_$T(as_$U(biased) << $mantissa_bits);
})"},
// A CPU takes tens of cycles over a product that underflows, so a result that is 0 is made from a factor that is.
{"exp", kCpu | kReal, R"(
$T $self($T x) {
  const $T bounded = $clamp(x, $exp_low, $exp_high), binades = $binades(bounded);
  const $T power = $reduced_exp($exp_remainder(bounded, binades));
  return $scaled(x < $exp_low ? $vector(0.0) : power, binades);
})"},
// A GPU has an instruction for it, which only the driver's function can reach.
{"exp", kOpenCl | kF32, "exp"},
{"exp", kReal, "$T $self($T x) { return $exp_of_sum($clamp(x, $exp_low, $exp_high), $vector(-0.0)); }"},
// The square of a half power reaches the denormals.
{"rough_exp", kPtx | kF32, R"(
$T $self($T x) {
  const $T root = $ex2(x * (0.5 * $log2_e));
  return root * root;
})"},
{"rough_exp", kF32, "$T $self($T x) { return $exp(x); }"},
{"exp2", kPtx | kF32, "$T $self($T x) { return $vector($each(__nvvm_ex2_approx_f(x@))); }"},
{"exp2", kCpu | kReal, "$T $self($T x) { return $polynomial_exp2(x); }"},
{"exp2", kOpenCl | kF32, "exp2"},
{"exp2", kReal, "$T $self($T x) { return $polynomial_exp2(x); }"},
{"polynomial_exp2", kReal, R"(
$T $self($T x) {
  x = $clamp(x, $exp2_low, $exp2_high);
  const $T binades = x + ($rounder + 2 * $bias);
  return $scaled_exp((x - (binades - ($rounder + 2 * $bias))) * $ln2, binades);
})"},

// `factor` is 1 or 1/2: by halving first, expm1 reaches the largest reals.
{"scaled_expm1", kReal, R"(
$T $self($T x, $E factor) {
  const $T binades = $binades(x), r = $exp_remainder(x, binades);
  const $T power = as_$T(((as_$U(binades) - 2 * $bias) << $mantissa_bits) + as_$U($vector(factor)));
  return fma(power, fma(r * r, $expm1_polynomial(r), r), power - factor);
})"},
{"expm1", kReal, R"(
$T $self($T x) {
  const $T result = 2.0 * $scaled_expm1($clamp(x, -40.0, $exp_high), 0.5);
  return fabs(x) < $epsilon / 4 ? x : result;
})"},
{"tanh", kReal, R"(
$T $self($T x) {
  const $T e = $scaled_expm1(2.0 * $min(fabs(x), $vector(20.0)), 1.0);
  return copysign($saturated_quotient(e, e + 2.0), x);
})"},
// For 0 <= a <= b: never above 1, and exactly 1 if they are equal.
{"saturated_quotient", kHost, "$T $self($T a, $T b) { return a / b; }"},
{"saturated_quotient", kReal, R"(
$T $self($T a, $T b) {
  const $T inverse = $quotient($vector(1.0), b), rough = a * inverse;
  return fma(fma(-rough, b, a), inverse, rough);
})"},
{"half_exp", kReal, R"(
$T $self($T x) {
  x = $min(x, ($T)($exp_high + 0.6));
  const $T binades = $binades(x);
  return $scaled_exp($exp_remainder(x, binades), binades - 1.0);
})"},
{"cosh", kReal, R"(
$T $self($T x) {
  const $T h = $half_exp(fabs(x));
  return h + $quotient($vector(0.25), h);
})"},
{"sinh", kReal, R"(
$T $self($T x) {
  const $T a = fabs(x), z = x * x, h = $half_exp(a);
  const $T near = fma(a * z, $sinh_polynomial(z), a), far = h - $quotient($vector(0.25), h);
  return copysign(a < 1.0 ? near : far, x);
})"},

// log(x) = e ln 2 + log1p(f), where 1 + f lies between the square roots of 1/2 and 2. This is e, in an exponent's place.
{"exponent_field", kReal, R"(
$I $self($T x) { return as_$I((as_$U(x) - as_$U($vector(0.7071067811865476))) >> $mantissa_bits << $mantissa_bits); })"},
{"unscaled", kReal, "$T $self($T x, $I field) { return as_$T(as_$U(x) - as_$U(field)); }"},
{"exponent_value", kF32, "$T $self($I field) { return convert_$T(field) * $epsilon; }"},
// Few processors convert 64-bit integers quickly.
{"exponent_value", kF64, R"(
$T $self($I field) { return as_$T((as_$U(field) >> 52 ^ 0x800) + as_$U($vector($rounder))) - ($rounder + 2048.0); })"},
{"split_exponent", kReal, R"(
$T $self($T x, $T* e) {
  const $T normal = x < $smallest_normal ? x * (1.0 / $epsilon) : x;
  const $I field = $exponent_field(normal);
  *e = $exponent_value(field) - (x < $smallest_normal ? ($T)($mantissa_bits) : $vector(0.0));
  return $unscaled(normal, field) - 1.0;
})"},
{"reduced_log1p", kF32, "$T $self($T f) { return fma(f * f, $log1p_polynomial(f), f); }"},
{"reduced_log1p", kF64, R"(
$T $self($T f) {
  const $T s = f / (2.0 + f), z = s * s;
  return fma(s, fma(z, $atanh_polynomial(z) * z + $two_thirds, -f), f);
})"},
// `usual`, unless the logarithm of x is not finite.
{"finite_log_or_limit", kPtx | kF32, R"(
$T $self($T usual, $T x) {
  const $T limit = $vector($each(__nvvm_lg2_approx_f(x@)));
  return fabs(limit) < 150.0 ? usual : limit;
})"},
// A CPU compares integers on units that the polynomials leave idle.
{"finite_log_or_limit", kCpu | kReal | kVector, R"(
$T $self($T usual, $T x) {
  const $T limit = x == 0.0 ? ($T)(-INFINITY) : as_$T(as_$I(x) | (as_$I(x) < 0));
  return as_$U(x) - 1 < as_$U(($T)(INFINITY)) - 1 ? usual : limit;
})"},
{"finite_log_or_limit", kReal, R"(
$T $self($T usual, $T x) {
  const $T limit = x == 0.0 ? ($T)(-INFINITY) : x < 0.0 ? ($T)(NAN) : x;
  return (x > 0.0) & (x < INFINITY) ? usual : limit;
})"},
// The same for an x that is no denormal.
{"normal_log_or_limit", kPtx | kF32, R"(
$T $self($T usual, $T x) {
  const $T limit = $vector($each(__nvvm_lg2_approx_ftz_f(x@)));
  return fabs(limit) < 150.0 ? usual : limit;
})"},
{"normal_log_or_limit", kReal, "$T $self($T usual, $T x) { return $finite_log_or_limit(usual, x); }"},
{"natural_log", kF32, "$T $self($T e, $T f) { return fma(e, $vector($ln2), $reduced_log1p(f)); }"},
{"natural_log", kF64, "$T $self($T e, $T f) { return fma(e, $vector($ln2), e * $ln2_rest + $reduced_log1p(f)); }"},
{"log", kReal, R"(
$T $self($T x) {
  $T e;
  const $T f = $split_exponent(x, &e);
  return $finite_log_or_limit($natural_log(e, f), x);
})"},
{"log2", kReal, R"(
$T $self($T x) {
  $T e;
  const $T f = $split_exponent(x, &e);
  return $finite_log_or_limit(fma($reduced_log1p(f), $vector($log2_e), e), x);
})"},
{"log10", kReal, R"(
$T $self($T x) {
  $T e;
  const $T f = $split_exponent(x, &e);
  return $finite_log_or_limit(fma(e, $vector($log10_2), $reduced_log1p(f) * $log10_e), x);
})"},
// f = x / 2^e + (1 / 2^e - 1) loses nothing of x. By way of 4 / 2^e, that power is never a denormal.
{"log1p", kReal, R"(
$T $self($T x) {
  const $T sum = 1.0 + x;
  const $I field = $exponent_field(sum);
  const $T f = $unscaled(x, field) + ($unscaled($vector(4.0), field) * 0.25 - 1.0);
  return $normal_log_or_limit($natural_log($exponent_value(field), f), sum);
})"},

// log(x) as the result plus `rest`, some 8 bits finer than one real: log1p(f) = 2 atanh(s), with s = f / (2 + f).
{"extended_log", kReal, R"(
$T $self($T x, $T* rest) {
  $T e;
  const $T f = $split_exponent(x, &e);
  const $T inverse = $quotient($vector(1.0), 2.0 + f), s = fma(f, inverse, $vector(0.0));
  const $T s_rest = fma(-s, f, fma(s, $vector(-2.0), f)) * inverse;
  const $T z = s * s, cube = z * s, cube_rest = fma(fma(s, s, -z), s, fma(z, s, -cube));
  const $T series = fma(cube, $vector($two_thirds), 2.0 * s), head = fma(e, $vector($ln2), series);
  $T tail = fma(cube, $vector($two_thirds), 2.0 * s - series) + (fma(e, $vector($ln2), -head) + series);
  tail += e * $ln2_rest + (cube_rest * $two_thirds + (2.0 * s_rest) * (z * z + (z + 1.0)));
  tail = fma(cube, z * $atanh_polynomial(z) + $two_thirds_rest, tail);
  const $T sum = head + tail;
  *rest = (head - sum) + tail;
  return $finite_log_or_limit(sum, x);
})"},
{"pow", kReal, R"(
$T $self($T x, $T y) {
  $T rest;
  const $T logarithm = $extended_log(fabs(x), &rest);
  const $T product = (logarithm == 0.0) | (y == 0.0) ? $vector(0.0) : y * logarithm;
  const $T bounded = $clamp(product, $exp_low, $exp_high);
  const $T product_rest = fma(y, rest, fma(y, logarithm, -product));
  const $T magnitude = $exp_of_sum(bounded, (bounded == product) & (product != 0.0) ? product_rest : $vector(0.0));
  const $T power = (trunc(y) == y) & (trunc(0.5 * y) != 0.5 * y) ? copysign(magnitude, x) : magnitude;
  return (x < 0.0) & (x > -INFINITY) & (trunc(y) != y) ? ($T)(NAN) : power;
})"},
// One step of Newton's method repairs the estimate.
{"cbrt", kReal, R"(
$T $self($T x) {
  const $T a = fabs(x), estimate = $exp2($log2(a) * (1.0 / 3.0));
  const $T root = fma(a / (estimate * estimate) - estimate, ($T)(1.0 / 3.0), estimate);
  return (a > 0.0) & (a < INFINITY) ? copysign(root, x) : x;
})"},

// factor * exp(-a^2). The square of a half power reaches the denormals, and `lost` is what rounding took from the
// exponent.
{"times_gaussian", kPtx | kF32, R"(
$T $self($T factor, $T a) {
  const $T square = a * a, y = square * (-0.5 * $log2_e), root = $ex2(y);
  const $T lost = fma(y, ($T)(-2.0 * $ln2), -square) - fma(a, a, -square);
  return fma(factor, lost, factor) * root * root;
})"},
// As in exp, from the limit of erfc on.
{"times_gaussian", kCpu | kReal, R"(
$T $self($T factor, $T a) {
  const $T binades = $binades(-(a * a)), minus_n = ($rounder + 2 * $bias) - binades;
  const $T power = $reduced_exp(fma(minus_n, $vector($short_ln2_rest), fma(-a, a, minus_n * $short_ln2)));
  return $scaled((a >= $erfc_limit ? $vector(0.0) : factor) * power, binades);
})"},
{"times_gaussian", kOpenCl | kF32, R"(
$T $self($T factor, $T a) {
  const $T square = fma(a, a, $vector(0.0));
  return fma(factor, fma(-a, a, square), factor) * $exp(-square);
})"},
{"times_gaussian", kReal, R"(
$T $self($T factor, $T a) {
  const $T square = fma(a, a, $vector(0.0));
  return factor * $exp_of_sum(-square, fma(-a, a, square));
})"},
{"erfc", kReal, R"(
$T $self($T x) {
  const $T a = $min(fabs(x), $vector($erfc_limit));
  const $T t = $quotient($vector(1.0), a + $erfc_shift);
  const $T tail = $times_gaussian(t * $erfc_polynomial(t), a), reflected = 2.0 - tail;
  return x < 0.0 ? reflected : tail;
})"},
{"rough_erfc", kF32, R"(
$T $self($T x) {
  const $T root = $normal_exp2($rough_erfc_polynomial(fabs(x)));
  const $T tail = root * root, reflected = 2.0 - tail;
  return x < 0.0 ? reflected : tail;
})"},
// For results that are no denormals.
{"normal_exp2", kPtx | kF32, "$T $self($T x) { return $ex2(x); }"},
{"normal_exp2", kReal, "$T $self($T x) { return $exp2(x); }"},
{"erf", kReal, R"(
$T $self($T x) {
  const $T a = $min(fabs(x), $vector($erf_limit));
  const $T near = a * $erf_polynomial(a * a), far = 1.0 - $normal_exp2($erf_tail_polynomial(a));
  return copysign(a < 1.0 ? near : far, x);
})"},
};
// clang-format on

}  // namespace

std::span<const Helper> exponential_helpers() { return kHelpers; }

}  // namespace kiln::codegen
