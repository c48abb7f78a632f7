#include "codegen/prelude.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "codegen/coefficients.h"
#include "codegen/helpers.h"
#include "support/error.h"

namespace kiln::codegen {
namespace {

constexpr std::string_view kWordLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";

struct FormatConstant {
  std::string_view name;
  std::string_view f32;
  std::string_view f64;
};

/// What the math functions need to know about each real format, beside `kRealConstants`.
constexpr FormatConstant kFormatConstants[] = {
    {"mantissa_bits", "23", "52"},
    {"bias", "127", "1023"},
    {"smallest_normal", "0x1p-126f", "0x1p-1022"},
    {"epsilon", "0x1p-23f", "0x1p-52"},
    // A sum with this is rounded to a whole number, which the sum's low bits then hold.
    {"rounder", "0x1.8p23f", "0x1.8p52"},
    // Past these the exponentials are 0 or infinite.
    {"exp_low", "-104.0f", "-746.0"},
    {"exp_high", "89.0f", "710.0"},
    {"exp2_low", "-151.0f", "-1076.0"},
    {"exp2_high", "129.0f", "1025.0"},
    // These three must agree with scripts/derive_coefficients.py.
    {"erf_limit", "4.0f", "6.0"},
    {"erfc_limit", "10.125f", "27.3"},
    {"erfc_shift", "2.0f", "4.0"},
    // Up to here, three parts of pi / 2 reduce an angle well enough.
    {"angle_limit", "0x1p17f", "0x1p40"},
};

unsigned traits_of(const Target& target, kir::Type type) {
  const DType element = type.element;
  const std::pair<Trait, bool> traits[] = {
      {kOpenCl, target.backend == Backend::opencl},
      {kPtx, target.backend == Backend::ptx},
      {kHost, target.backend == Backend::host},
      {kSm80, target.backend == Backend::ptx && target.generation >= 80},
      {kUnaligned, target.unaligned_vectors},
      {kCpu, !target.is_simt()},
      {kScalar, type.lanes == 1},
      {kVector, type.lanes > 1},
      {kReal, is_real(element)},
      {kSigned, is_integer(element) && !is_unsigned(element)},
      {kUnsigned, is_unsigned(element)},
      {kF16, element == DType::f16},
      {kBf16, element == DType::bf16},
      {kF32, element == DType::f32},
      {kF64, element == DType::f64},
      {k64Bits, size_of(element) == 8},
  };
  unsigned held = 0;
  for (const auto& [trait, holds] : traits) held |= holds ? trait : kAlways;
  return held;
}

/// By Horner's rule.
std::string definition(const Polynomial& polynomial) {
  const auto number = [&](double value) { return literal(polynomial.type, value).text; };
  const auto term = [&](double value) { return (value < 0 ? "- " : "+ ") + number(std::abs(value)); };
  std::string text = "$T $self($T t) {\n";
  if (polynomial.centre != 0) text += fmt::format("  t -= {};\n", number(polynomial.centre));
  text += fmt::format("  $T p = {} * t {};\n", number(polynomial.coefficients[0]), term(polynomial.coefficients[1]));
  for (int k = 2; k < polynomial.terms; ++k)
    text +=
        fmt::format("  {} p * t {};\n", k + 1 < polynomial.terms ? "p =" : "return", term(polynomial.coefficients[k]));
  return text + "}";
}

std::optional<std::string> constant_text(std::string_view name, DType type) {
  const bool single = type == DType::f32;
  if (const auto* row = std::ranges::find(kRealConstants, name, &RealConstant::name); row != std::end(kRealConstants))
    return literal(type, single ? row->f32 : row->f64).at(Precedence::postfix);
  if (const auto* row = std::ranges::find(kFormatConstants, name, &FormatConstant::name);
      row != std::end(kFormatConstants))
    return std::string(single ? row->f32 : row->f64);
  if (name != "turn_bits") return std::nullopt;
  return fmt::format("{:#018x}", fmt::join(std::span(kTurnsPerRadian, single ? 6 : 20), ", "));
}

/// Takes the longest run of `letters` off the front of `text`.
std::string_view take(std::string_view& text, std::string_view letters) {
  const std::string_view run = text.substr(0, text.find_first_not_of(letters));
  text.remove_prefix(run.size());
  return run;
}

/// Takes `(...)` off the front of `text`, and returns what is inside.
std::string_view take_bracketed(std::string_view& text) {
  std::size_t end = 1;
  for (int depth = 1; depth > 0; ++end)
    depth += static_cast<int>(text[end] == '(') - static_cast<int>(text[end] == ')');
  const std::string_view inside = text.substr(1, end - 2);
  text.remove_prefix(end);
  return inside;
}

/// Takes one word, number or other character off the front of `text`, and gives a real number the type's precision.
std::string take_token(std::string_view& text, DType type) {
  if (text.front() >= '0' && text.front() <= '9') {
    const std::string_view number = take(text, "0123456789.");
    double value = 0;
    std::from_chars(number.data(), number.data() + number.size(), value);
    const bool is_plain_real = number.contains('.') && text.find_first_of("ef") != 0;
    if (is_plain_real && type == DType::f32) return literal(type, value).text;
    return std::string(number).append(take(text, "0123456789abcdefpx.-"));
  }
  const std::string_view word = take(text, kWordLetters);
  if (!word.empty()) return std::string(word);
  return std::string(take(text, text.substr(0, 1)));
}

/// Gives the body of a function that is written on one line a line of its own, if that one is too long.
std::string opened_if_long(std::string function) {
  if (function.size() <= kColumns || function.contains('\n') || !function.ends_with("; }")) return function;
  function.replace(function.size() - 2, 1, "\n");
  return function.replace(function.find('{') + 1, 1, "\n  ");
}

}  // namespace

Prelude::Prelude(const Target& target) : target_(target) {}

bool Prelude::has(std::string_view name, kir::Type type) const { return find(name, type).has_value(); }

std::string Prelude::use(std::string_view name, kir::Type type, kir::Space space) {
  const std::optional<std::string> text = find(name, type);
  if (!text) internal_error(fmt::format("{} has no spelling for {}", name, type_name(type)));
  return text->contains("$self") ? define(name, type, *text, space) : *text;
}

std::string Prelude::define(std::string_view name, kir::Type type, std::string_view text, kir::Space space) {
  const bool names_space = space != kir::Space::global && text.contains("$S");
  const std::string self = fmt::format("{}_{}{}{}", name, names_space ? std::string(space_name(space)) + '_' : "",
                                       name_of(type.element), type.lanes > 1 ? fmt::format("x{}", type.lanes) : "");
  if (!defined_.insert(self).second) return self;
  text.remove_prefix(text.find_first_not_of('\n'));
  std::string expanded = expand(text, {self, type, space});
  // An optimizer moves the address of a local array into a function that it does not inline. PoCL then takes the array
  // for a global one, which all work-groups share.
  const bool must_inline = target_.backend == Backend::opencl && expanded.contains("__local");
  expanded.insert(0, must_inline              ? "static inline __attribute__((always_inline))\n"
                     : text.starts_with("__") ? "static "
                                              : "static inline ");
  expanded = opened_if_long(std::move(expanded));
  for (std::string_view rest = expanded; !rest.empty(); take(rest, "\n")) {
    const std::string_view line = rest.substr(0, rest.find('\n'));
    definitions_.line(line);
    rest.remove_prefix(line.size());
  }
  definitions_.blank_line();
  return self;
}

std::string Prelude::table(DType type, const std::string& entries) {
  const std::string element = type_name({type});
  const auto [table, is_new] = tables_.try_emplace(element + entries, fmt::format("table{}", tables_.size()));
  if (is_new) {
    definitions_.line(fmt::format("__constant {} {}[] = {{{}}};", element, table->second, entries));
    definitions_.blank_line();
  }
  return table->second;
}

std::optional<std::string> Prelude::find(std::string_view name, kir::Type type) const {
  const unsigned held = traits_of(target_, type);
  for (const auto table : {arithmetic_helpers(), conversion_helpers(), exponential_helpers(), trigonometric_helpers(),
                           memory_helpers(), thread_helpers()}) {
    for (const Helper& helper : table)
      if (helper.name == name && (helper.traits & ~held) == 0) return std::string(helper.text);
  }
  for (const Polynomial& polynomial : kPolynomials)
    if (polynomial.name == name && polynomial.type == type.element) return definition(polynomial);
  return std::nullopt;
}

std::string Prelude::expand(std::string_view text, const Instance& instance) {
  std::string result;
  while (!text.empty())
    result += take(text, "$").empty() ? take_token(text, instance.type.element) : expand_placeholder(text, instance);
  return result;
}

std::string Prelude::expand_placeholder(std::string_view& text, const Instance& instance) {
  const auto [element, lanes] = instance.type;
  const std::string_view letter = take(text, "TENSIU");
  if (letter == "T") return type_name(instance.type);
  if (letter == "E") return type_name({element});
  if (letter == "N") return lanes > 1 ? std::to_string(lanes) : "";
  if (letter == "S") return fmt::format("__{}", space_name(instance.space));
  if (!letter.empty()) return type_name({integer_type(size_of(element), letter == "I"), lanes});

  const std::string_view name = take(text, kWordLetters);
  if (name == "self") return instance.self;
  if (name == "vector") {
    const std::string inside = expand(take_bracketed(text), instance);
    return lanes > 1 ? fmt::format("({})({})", type_name(instance.type), inside) : inside;
  }
  if (name == "each" || name == "pairs") return expand_lanes(take_bracketed(text), name == "each" ? 1 : 2, instance);
  if (std::optional<std::string> constant = constant_text(name, element)) return *constant;
  return use(name, instance.type, instance.space);
}

std::string Prelude::expand_lanes(std::string_view text, int group, const Instance& instance) {
  const std::string pattern = expand(text, {instance.self, {instance.type.element, group}, instance.space});
  const Expression whole{"", {DType::i32, instance.type.lanes}};
  std::vector<std::string> items;
  for (int lane = 0; lane < instance.type.lanes; lane += group) {
    std::string& item = items.emplace_back();
    for (const char c : pattern)
      item += c == '@' ? slice(whole, lane, group).text : c == '#' ? std::to_string(lane) : std::string(1, c);
  }
  // Statements go on lines of their own.
  return join(items, pattern.ends_with(';') ? "\n  " : ", ");
}

}  // namespace kiln::codegen
