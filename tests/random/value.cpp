#include "tests/random/value.h"

#include <fmt/core.h>

#include <cmath>

namespace kiln::random {
namespace {

/// Of one operation in `f32`, as a share of its result, with room for a built-in function's ulps.
constexpr double kRounding = 0x1p-23;
constexpr double kFunctionRounding = 16 * kRounding;
/// Larger operands are clamped before they are multiplied, so that results stay exact and integers do not wrap.
constexpr double kLargestFactor = 2000;
constexpr double kLargestSum = 4e6;

/// Adds the error of rounding, unless `f32` holds every value.
Value settled(Value value, double roundings = 1) {
  if (!value.exact() || value.bound / value.grain > 0x1p23) value.error += value.bound * kRounding * roundings;
  return value;
}

Value clamped(const Value& a, double limit) {
  const double whole = std::max(std::floor(limit), 1.0);
  return {fmt::format("clamp({0}, -{1}, {1})", a.text, whole), whole, std::min(a.grain, 1.0), a.error,
          std::min(a.special, Special::nan)};
}

Value limited(const Value& a, double limit) { return a.bound <= limit ? a : clamped(a, limit); }

std::string fill(std::string_view form, const Value& a, const Value& b = {}) {
  return fmt::format(fmt::runtime(form), a.text, b.text);
}

Value either(std::string text, const Value& a, const Value& b) {
  return settled({std::move(text), std::max(a.bound, b.bound), std::min(a.grain, b.grain), std::max(a.error, b.error),
                  std::max(a.special, b.special)});
}

}  // namespace

Value bounded(const Value& a) { return a.special == Special::infinity ? clamped(a, a.bound) : a; }

Value finite(const Value& a) {
  if (a.special == Special::none) return a;
  const Value each = bounded(a);
  return {fill("or_zero({0})", each), each.bound, each.grain, each.error};
}

Value unary(Choices& choices, const Value& a) {
  switch (choices.below(a.exact() ? 5 : 3)) {
    case 0:
      return a.written(fill(choices.among({"abs({0})", "(-{0})", "max({0}, 0)", "relu({0})", "f32({0})"}), a));
    case 1:
      return settled({fill("({0} * 0.5)", a), a.bound / 2, a.grain / 2, a.error / 2, a.special});
    case 2: {  // None of these exceeds 1, or has a slope that does.
      const char* form = choices.among({"tanh({0})", "sin({0})", "exp(-abs({0}))", "(1 / (1 + abs({0})))",
                                        "rsqrt(1 + abs({0}))", "sigmoid({0})", "(erf({0}) * 0.5)"});
      return {fill(form, a), 1, 1, a.error + kFunctionRounding, std::min(a.special, Special::nan)};
    }
    case 3:
      if (choices.one_in(4)) return {fill("i32({0})", bounded(a)), a.bound + 1};
      return {fill(choices.among({"floor({0})", "round({0})", "({0} // 2)"}), a), a.bound + 1, 1, 0, a.special};
    default:
      return {fill("({0} % 3)", a), 3, a.grain, 0, std::min(a.special, Special::nan)};
  }
}

Value sum(const Value& a, const Value& b) {
  const Value x = limited(a, kLargestSum);
  const Value y = limited(b, kLargestSum);
  return settled({fill("({0} + {1})", x, y), x.bound + y.bound, std::min(x.grain, y.grain), x.error + y.error,
                  std::max(x.special, y.special)});
}

Value product(const Value& a, const Value& b) {
  // A rounding error near 0 would decide between an infinity, its negative and NaN.
  const Value x = limited(b.exact() ? a : bounded(a), kLargestFactor);
  const Value y = limited(a.exact() ? b : bounded(b), kLargestFactor);
  const double error = x.error * y.bound + y.error * x.bound + x.error * y.error;
  return settled(
      {fill("({0} * {1})", x, y), x.bound * y.bound, x.grain * y.grain, error, std::max(x.special, y.special)});
}

Value choice(const std::string& condition, const Value& a, const Value& b) {
  return either(fmt::format("(if {} then {} else {})", condition, a.text, b.text), a, b);
}

Value binary(Choices& choices, const Value& a, const Value& b) {
  switch (choices.below(4)) {
    case 0:
      return sum(a, b);
    case 1:
      return sum(a, b.written("-" + b.text));
    case 2:
      return product(a, b);
    default:
      return either(fill(choices.among({"max({0}, {1})", "min({0}, {1})"}), a, b), a, b);
  }
}

Value summed(const Head& head, const Value& term) {
  const Value each = limited(term, kLargestSum / std::max(head.terms, 1.0));
  const double count = std::max(head.terms, 1.0);
  return settled({fmt::format("sum({}: {})", head.text, each.text), each.bound * count, each.grain, each.error * count,
                  each.special},
                 16);
}

Value reduced(Choices& choices, const Head& head, const Value& term) {
  const auto call = [&](const char* reducer, const Value& of) {
    return fmt::format("{}({}: {})", reducer, head.text, of.text);
  };
  const auto moment = [&](const std::string& text) { return head.may_be_empty ? "or_zero(" + text + ")" : text; };
  const int64_t kind = choices.below(8);
  if (kind == 2 || kind == 3) {
    const Value best = term.written(call(kind == 2 ? "max" : "min", term));
    return head.may_be_empty ? clamped(best, term.bound) : best;
  }
  if (kind == 4) {
    return {moment(call("mean", term)), term.bound, 1, term.error + (term.bound + 1) * 32 * kRounding, term.special};
  }
  if (kind == 5) {
    const Value each = limited(term, 200);
    const double square = each.bound * each.bound;
    return {moment(call("var", each)), square, 1,
            4 * (each.bound + each.error) * each.error + (square + 1) * 64 * kRounding,
            std::min(each.special, Special::nan)};
  }
  if (kind == 6 && term.exact() && head.one_index) {
    return {call(choices.among({"argmax", "argmin"}), term), head.terms + 1};
  }
  if (kind == 7 && term.exact()) {
    return {
        call("prod", {fill(choices.among({"(if {0} > 0 then -1 else 1)", "(if {0} > 0 then -1.0 else 1.0)"}), term)}),
        1};
  }
  return summed(head, term);
}

DType output_type(Choices& choices, const Value& value) {
  using enum DType;
  if (value.exact() && choices.one_in(5)) return choices.among({i32, i64, u8, i8, i16, u16, u32, u64, boolean});
  const DType type = choices.among({f32, f32, f32, f16, f16, bf16, f64});
  return type == f16 && value.bound > 60000 ? f32 : type;
}

Value stored(DType type, Value value) {
  if (!is_real(type)) return {value.text, type == DType::boolean ? 1 : value.bound + 1};
  // The least step of `f16` matters for values near 0.
  if (!value.exact() || value.grain < 0x1p-20) value.error += value.bound * 2 * precision_of(type) + 0x1p-24;
  value.bound *= 1 + precision_of(type);
  return value;
}

double precision_of(DType type) {
  if (!is_real(type)) return 0;
  return type == DType::f16 ? 0x1p-10 : type == DType::bf16 ? 0x1p-7 : kRounding;
}

}  // namespace kiln::random
