#include "ir/operator.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/arithmetic.h"
#include "support/error.h"

namespace kiln::ir {
namespace {

using std::uint64_t;

// clang-format off
constexpr OperatorInfo kOperators[] = {
    {"add", 2, false, 1},       {"subtract", 2, false, 1},      {"multiply", 2, false, 1},
    {"divide", 2, false, 8},    {"floor_divide", 2, false, 20}, {"remainder", 2, false, 20},
    {"pow", 2, false, 60},      {"min", 2, false, 1},           {"max", 2, false, 1},      {"atan2", 2, false, 40},
    {"bit_and", 2, false, 1},   {"bit_or", 2, false, 1},        {"bit_xor", 2, false, 1},
    {"shift_left", 2, false, 1}, {"shift_right", 2, false, 1},
    {"less", 2, true, 1},       {"less_equal", 2, true, 1},     {"equal", 2, true, 1},     {"not_equal", 2, true, 1},
    {"negate", 1, false, 1},    {"bit_not", 1, false, 1},       {"abs", 1, false, 1},
    {"floor", 1, false, 1},     {"ceil", 1, false, 1},          {"round", 1, false, 1},
    {"sqrt", 1, false, 8},      {"rsqrt", 1, false, 8},         {"cbrt", 1, false, 25},
    {"exp", 1, false, 10},      {"exp2", 1, false, 8},          {"expm1", 1, false, 20},
    {"log", 1, false, 20},      {"log2", 1, false, 20},         {"log10", 1, false, 20},   {"log1p", 1, false, 25},
    {"sin", 1, false, 30},      {"cos", 1, false, 30},          {"tan", 1, false, 40},
    {"asin", 1, false, 25},     {"acos", 1, false, 25},         {"atan", 1, false, 25},
    {"sinh", 1, false, 25},     {"cosh", 1, false, 20},         {"tanh", 1, false, 20},
    {"erf", 1, false, 25},      {"erfc", 1, false, 40},         {"isnan", 1, true, 1},     {"isinf", 1, true, 1},
    {"select", 3, false, 1},    {"lookup", 2, false, 4},        {"cast", 1, false, 1},     {"convert", 1, false, 1},
    {"with_slope", 3, false, 0},
};
// clang-format on
static_assert(std::size(kOperators) == static_cast<std::size_t>(Operator::with_slope) + 1);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

int bits_of(DType type) { return type == DType::boolean ? 1 : 8 * size_of(type); }
bool is_signed(DType type) { return is_integer(type) && !is_unsigned(type); }

int64_t wrap(DType type, uint64_t value) {
  const int unused = 64 - bits_of(type);
  return is_signed(type) ? static_cast<int64_t>(value << unused) >> unused
                         : static_cast<int64_t>(value << unused >> unused);
}

/// Rounds to a 16-bit real with this many significant bits, whose exponents run from `1 - top` to `top`.
double round_to_format(double value, int digits, int top) {
  if (!std::isfinite(value) || value == 0) return value;
  const int last_place = std::max(std::ilogb(value), 1 - top) - (digits - 1);
  const double rounded = std::ldexp(std::nearbyint(std::ldexp(value, -last_place)), last_place);
  return std::abs(rounded) < std::ldexp(1.0, top + 1) ? rounded : std::copysign(kInfinity, value);
}

double round_to(DType type, double value) {
  if (type == DType::f16) return round_to_format(value, 11, 15);
  if (type == DType::bf16) return round_to_format(value, 8, 127);
  return type == DType::f32 ? static_cast<float>(value) : value;
}

template <class Integer>
double integer_to_real(DType type, Integer value) {
  // Going through `double` would round twice.
  return type == DType::f32 ? static_cast<float>(value) : round_to(type, static_cast<double>(value));
}

/// `value` is a whole number, an infinity or NaN.
int64_t saturate(DType type, double value) {
  if (std::isnan(value)) return 0;
  const int64_t least = std::get<int64_t>(lowest(type));
  if (value <= static_cast<double>(least)) return least;
  if (value >= std::ldexp(1.0, bits_of(type) - (is_signed(type) ? 1 : 0))) return std::get<int64_t>(highest(type));
  return value < 0 ? static_cast<int64_t>(value) : static_cast<int64_t>(static_cast<uint64_t>(value));
}

int64_t saturate(DType type, DType from, int64_t value) {
  if (from != DType::u64 && value < 0) return std::max(value, std::get<int64_t>(lowest(type)));
  return static_cast<int64_t>(std::min<uint64_t>(value, std::get<int64_t>(highest(type))));
}

Scalar converted(Operator op, DType type, DType from, const Scalar& operand) {
  if (const double* real = std::get_if<double>(&operand)) {
    if (is_real(type)) return round_to(type, *real);
    if (type == DType::boolean) return int64_t{*real != 0};
    return saturate(type, op == Operator::convert ? std::nearbyint(*real) : std::trunc(*real));
  }
  const int64_t value = std::get<int64_t>(operand);
  if (type == DType::boolean) return int64_t{value != 0};
  if (is_integer(type)) return op == Operator::convert ? saturate(type, from, value) : wrap(type, value);
  return from == DType::u64 ? integer_to_real(type, static_cast<uint64_t>(value)) : integer_to_real(type, value);
}

template <class Number>
bool compute_test(Operator op, Number a, Number b) {
  switch (op) {  // clang-format off
    case Operator::less: return a < b;
    case Operator::less_equal: return a <= b;
    case Operator::equal: return a == b;
    case Operator::not_equal: return a != b;
    case Operator::isnan: return std::isnan(static_cast<double>(a));
    default: return std::isinf(static_cast<double>(a));
  }  // clang-format on
}

/// It has the sign of the divisor.
double real_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  if (rest == 0) return std::copysign(0.0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/// The quotient that goes with `real_remainder`, which `floor(a / b)` is not where `a / b` rounds up to a whole number.
double real_floor_divide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::nearbyint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0) ? 1 : 0);
}

double compute_real(Operator op, double a, double b) {
  switch (op) {  // clang-format off
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a * b;
    case Operator::divide: return a / b;
    case Operator::floor_divide: return real_floor_divide(a, b);
    case Operator::remainder: return real_remainder(a, b);
    case Operator::pow: return std::pow(a, b);
    case Operator::min: return a < b || std::isnan(a) ? a : b;
    case Operator::max: return a > b || std::isnan(a) ? a : b;
    case Operator::atan2: return std::atan2(a, b);
    case Operator::negate: return -a;
    case Operator::abs: return std::abs(a);
    case Operator::floor: return std::floor(a);
    case Operator::ceil: return std::ceil(a);
    case Operator::round: return std::nearbyint(a);
    case Operator::sqrt: return std::sqrt(a);
    case Operator::rsqrt: return 1 / std::sqrt(a);
    case Operator::cbrt: return std::cbrt(a);
    case Operator::exp: return std::exp(a);
    case Operator::exp2: return std::exp2(a);
    case Operator::expm1: return std::expm1(a);
    case Operator::log: return std::log(a);
    case Operator::log2: return std::log2(a);
    case Operator::log10: return std::log10(a);
    case Operator::log1p: return std::log1p(a);
    case Operator::sin: return std::sin(a);
    case Operator::cos: return std::cos(a);
    case Operator::tan: return std::tan(a);
    case Operator::asin: return std::asin(a);
    case Operator::acos: return std::acos(a);
    case Operator::atan: return std::atan(a);
    case Operator::sinh: return std::sinh(a);
    case Operator::cosh: return std::cosh(a);
    case Operator::tanh: return std::tanh(a);
    case Operator::erf: return std::erf(a);
    case Operator::erfc: return std::erfc(a);
    case Operator::with_slope: return a;
    default: internal_error(fmt::format("{} is not defined on reals", info(op).name));
  }  // clang-format on
}

/// Here and below, integers are held by their bits, so that arithmetic on them wraps.
uint64_t integer_floor_divide(uint64_t a, uint64_t b, bool with_sign) {
  if (b == 0) return 0;
  if (!with_sign) return a / b;
  const auto dividend = static_cast<int64_t>(a);
  const auto divisor = static_cast<int64_t>(b);
  if (divisor == -1) return -a;
  return dividend / divisor - (dividend % divisor != 0 && (dividend < 0) != (divisor < 0) ? 1 : 0);
}

uint64_t integer_pow(uint64_t base, uint64_t exponent, bool with_sign) {
  if (with_sign && static_cast<int64_t>(exponent) < 0 && base != 1 && -base != 1) return 0;
  uint64_t result = 1;
  for (; exponent != 0; exponent >>= 1U, base *= base) {
    if ((exponent & 1U) != 0) result *= base;
  }
  return result;
}

uint64_t compute_integer(Operator op, uint64_t a, uint64_t b, bool with_sign) {
  const auto less = [&](uint64_t x, uint64_t y) {
    return with_sign ? static_cast<int64_t>(x) < static_cast<int64_t>(y) : x < y;
  };
  switch (op) {  // clang-format off
    case Operator::add: return a + b;
    case Operator::subtract: return a - b;
    case Operator::multiply: return a * b;
    case Operator::floor_divide: return integer_floor_divide(a, b, with_sign);
    case Operator::remainder: return b == 0 ? 0 : a - b * integer_floor_divide(a, b, with_sign);
    case Operator::pow: return integer_pow(a, b, with_sign);
    case Operator::min: return less(a, b) ? a : b;
    case Operator::max: return less(a, b) ? b : a;
    case Operator::bit_and: return a & b;
    case Operator::bit_or: return a | b;
    case Operator::bit_xor: return a ^ b;
    case Operator::shift_left: return b < 64 ? a << b : 0;
    case Operator::shift_right:
      if (with_sign) return static_cast<int64_t>(a) >> std::min<uint64_t>(b, 63);
      return b < 64 ? a >> b : 0;
    case Operator::negate: return -a;
    case Operator::bit_not: return ~a;
    case Operator::abs: return less(a, 0) ? -a : a;
    case Operator::floor: case Operator::ceil: case Operator::round: return a;
    default: internal_error(fmt::format("{} is not defined on integers", info(op).name));
  }  // clang-format on
}

}  // namespace

const OperatorInfo& info(Operator op) { return kOperators[static_cast<std::size_t>(op)]; }

DType computing_type(DType type) {
  if (type == DType::boolean || size_of(type) >= 4) return type;
  return is_real(type) ? DType::f32 : DType::i32;
}

Scalar compute(Operator op, DType type, DType operand_type, std::span<const Scalar> operands) {
  if (op == Operator::select) return operands[std::get<int64_t>(operands[0]) != 0 ? 1 : 2];
  if (op == Operator::lookup) return operands[std::min(std::get<int64_t>(operands[0]) + 1, std::ssize(operands) - 1)];
  if (op == Operator::cast || op == Operator::convert) return converted(op, type, operand_type, operands[0]);
  if (is_real(operand_type)) {
    const double a = std::get<double>(operands.front());
    const double b = std::get<double>(operands.back());
    if (info(op).is_test) return int64_t{compute_test(op, a, b)};
    return compute_real(op, a, b);
  }
  const int64_t a = std::get<int64_t>(operands.front());
  const int64_t b = std::get<int64_t>(operands.back());
  if (!info(op).is_test) return wrap(type, compute_integer(op, a, b, is_signed(type)));
  return int64_t{operand_type == DType::u64 ? compute_test<uint64_t>(op, a, b) : compute_test(op, a, b)};
}

Scalar lowest(DType type) {
  if (is_real(type)) return -kInfinity;
  return is_signed(type) ? wrap(type, uint64_t{1} << (bits_of(type) - 1)) : 0;
}

Scalar highest(DType type) {
  if (is_real(type)) return kInfinity;
  return wrap(type, ~static_cast<uint64_t>(std::get<int64_t>(lowest(type))));
}

}  // namespace kiln::ir
