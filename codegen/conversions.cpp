#include "codegen/conversions.h"

#include <fmt/format.h>

#include <cmath>

#include "codegen/helpers.h"

namespace kiln::codegen {
namespace {

// A helper's type is that of its operand.
// clang-format off
constexpr Helper kHelpers[] = {
{"f32_from", kF16 | kOpenCl, "float$N $self($T x) { return vload_half$N(0, (const half*)&x); }"},
{"f32_from", kF16, "float$N $self($T x) { return convert_float$N(as_half$N(x)); }"},
{"f32_from", kBf16 | kPtx | kVector, R"(
float$N $self($T x) { return as_float$N((uint$N)($pairs(as_uint(x@) << 16, as_uint(x@) & 0xffff0000))); })"},
{"f32_from", kBf16, "float$N $self($T x) { return as_float$N(convert_uint$N(x) << 16); }"},

{"f16_from", kF32 | kOpenCl, R"(
ushort$N $self($T x) {
  ushort$N bits;
  vstore_half$N_rte(x, 0, (half*)&bits);
  return bits;
})"},
{"f16_from", kF32 | kSm80 | kVector, R"(
ushort$N $self($T x) { return (ushort$N)($pairs(as_ushort2(__nvvm_ff2f16x2_rn(x@.hi, x@.lo)))); })"},
{"f16_from", kF32, "ushort$N $self($T x) { return as_ushort$N(convert_half$N(x)); }"},

{"bf16_from", kF32 | kSm80 | kVector, R"(
ushort$N $self($T x) { return (ushort$N)($pairs(as_ushort2(__nvvm_ff2bf16x2_rn(x@.hi, x@.lo)))); })"},
{"bf16_from", kF32 | kSm80, "ushort $self($T x) { return as_ushort(__nvvm_f2bf16_rn(x)); }"},
{"bf16_from", kF32, R"(
ushort$N $self($T x) {
  const $U bits = as_$U(x), nearest = (bits + 0x7fff + ((bits >> 16) & 1)) >> 16;
  return convert_ushort$N(x != x ? ($U)(0x7fff) : nearest);
})"},

// Rounds towards zero and marks an inexact result in its last bit, so that rounding it again to 16 bits is right.
{"sticky_f32_from", kF64, R"(
float$N $self($T x) {
  const float$N nearest = convert_float$N(x);
  const $T back = convert_$T(nearest);
  const $U bits = convert_$U(as_uint$N(nearest)), towards_zero = fabs(back) > fabs(x) ? bits - 1 : bits;
  return as_float$N(convert_uint$N(back != x ? towards_zero | 1 : towards_zero));
})"},

// These instructions saturate, and give 0 for NaN.
{"i32_from", kF32 | kPtx, "int$N $self($T x) { return (int$N)($each(__nvvm_f2i_rz(x@))); }"},
{"u32_from", kF32 | kPtx, "uint$N $self($T x) { return (uint$N)($each(__nvvm_f2ui_rz(x@))); }"},
};

/// For an integer type whose bounds the real type may not hold exactly, and for one whose bounds it does.
constexpr const char* kSaturateWide = R"(
{0}$N $self($T x) {{
  const {0}$N inside = convert_{0}$N((x > {1}) & (x < {2}) ? x : x <= {1} ? ($T)({1}) : ($T)(0.0));
  return convert_{0}$N(x >= {2}) != 0 ? ({0}$N)({3}) : inside;
}})";
constexpr const char* kSaturateNarrow = R"(
{0}$N $self($T x) {{ return convert_{0}$N(convert_int$N(x == x ? $clamp(x, {1}, {2}) : ($T)(0.0))); }})";
// clang-format on

bool is_16_bit_real(DType type) { return is_real(type) && size_of(type) == 2; }

std::string helper_name(DType result) { return fmt::format("{}_from", name_of(result)); }

Expression through(const std::string& function, DType type, const Expression& operand) {
  return call(function, {&operand, 1}, {type, operand.type.lanes});
}

Expression real_to_integer(DType type, const Expression& operand, Prelude& prelude) {
  const std::string name = helper_name(type);
  if (prelude.has(name, operand.type)) return through(prelude.use(name, operand.type), type, operand);
  const auto real = [&](double value) { return literal(operand.type.element, value).text; };
  const double limit = std::ldexp(1.0, 8 * size_of(type) - (is_unsigned(type) ? 0 : 1));
  const std::string low = real(is_unsigned(type) ? 0 : -limit);
  const std::string text = size_of(type) < 4
                               ? fmt::format(fmt::runtime(kSaturateNarrow), type_name({type}), low, real(limit - 1))
                               : fmt::format(fmt::runtime(kSaturateWide), type_name({type}), low, real(limit),
                                             literal(type, ir::highest(type)).text);
  return through(prelude.define(name, operand.type, text), type, operand);
}

/// Limits an integer to what `type` holds.
Expression saturate(DType type, Expression operand) {
  const DType from = operand.type.element;
  const auto limit = [&](const char* function, const ir::Scalar& bound) {
    const Expression arguments[] = {operand, widen(literal(from, bound), operand.type.lanes)};
    operand = call(function, arguments, operand.type);
  };
  const auto top = [](DType of) { return static_cast<std::uint64_t>(std::get<std::int64_t>(ir::highest(of))); };
  if (ir::lowest(type) > ir::lowest(from)) limit("max", ir::lowest(type));
  if (top(type) < top(from)) limit("min", ir::highest(type));
  return operand;
}

Expression to_16_bit_real(DType type, Expression operand, Prelude& prelude) {
  // Only bf16 reaches as far as the integers that f32 rounds.
  const bool is_wide_integer = is_integer(operand.type.element) && size_of(operand.type.element) >= 4;
  if (is_wide_integer && type == DType::bf16 && prelude.target().has_f64) operand = c_cast(DType::f64, operand);
  operand = operand.type.element == DType::f64
                ? through(prelude.use("sticky_f32_from", operand.type), DType::f32, operand)
                : conversion(ir::Operator::cast, DType::f32, operand, prelude);
  return through(prelude.use(helper_name(type), operand.type), type, operand);
}

}  // namespace

std::span<const Helper> conversion_helpers() { return kHelpers; }

Expression conversion(ir::Operator op, DType type, const Expression& operand, Prelude& prelude) {
  const DType from = operand.type.element;
  if (from == type) return operand;
  if (is_16_bit_real(from))
    return conversion(op, type, through(prelude.use("f32_from", operand.type), DType::f32, operand), prelude);
  if (is_16_bit_real(type)) return to_16_bit_real(type, operand, prelude);
  if (type == DType::boolean) return compare(operand, "!=", literal(from, is_real(from) ? ir::Scalar{0.0} : 0));
  if (from == DType::boolean) return c_cast(type, operand.is_vector() ? prefix("-", operand) : operand);
  if (is_real(type)) return c_cast(type, operand);
  const bool is_output = op == ir::Operator::convert;
  if (is_real(from)) return real_to_integer(type, is_output ? through("rint", from, operand) : operand, prelude);
  if (!is_output) return c_cast(type, operand);
  // C promotes narrow scalars, which would make `min` and `max` ambiguous.
  return c_cast(type, saturate(type, size_of(from) < 4 ? c_cast(DType::i32, operand) : operand));
}

Expression constant(DType type, const ir::Scalar& value, Prelude& prelude) {
  if (!is_16_bit_real(type)) return literal(type, value);
  const double number = std::get<double>(value);
  if (number == 0 && !std::signbit(number)) return {"(ushort)0", {type}, Precedence::unary};
  return to_16_bit_real(type, literal(DType::f32, value), prelude);
}

}  // namespace kiln::codegen
