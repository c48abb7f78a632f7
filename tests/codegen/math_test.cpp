#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numbers>
#include <random>

#include "support/files.h"
#include "tests/codegen/harness.h"

namespace kiln::testing {
namespace {

using ir::Operator;
using Exact = long double;

/// The oracle is the C library, in more precision than any of kiln's types.
struct Function {
  Operator op;
  double ulps;  ///< OpenCL's bound in the full profile.
  Exact (*exact)(Exact x, Exact y);
};

// clang-format off
#define UNARY(name, ulps) Function{Operator::name, ulps, [](Exact x, Exact) { return std::name(x); }}
const std::vector<Function> kUnary = {
    UNARY(sqrt, 3), UNARY(cbrt, 2), UNARY(exp, 3),   UNARY(exp2, 3),  UNARY(expm1, 3), UNARY(log, 3),  UNARY(log2, 3),
    UNARY(log10, 3), UNARY(log1p, 2), UNARY(sin, 4), UNARY(cos, 4),   UNARY(tan, 5),   UNARY(asin, 4), UNARY(acos, 4),
    UNARY(atan, 5), UNARY(sinh, 4), UNARY(cosh, 4),  UNARY(tanh, 5),  UNARY(erf, 16),  UNARY(erfc, 16),
    {Operator::rsqrt, 2, [](Exact x, Exact) { return 1 / std::sqrt(x); }}};
const std::vector<Function> kBinary = {
    {Operator::divide, 2.5, [](Exact x, Exact y) { return x / y; }},
    {Operator::pow, 16, [](Exact x, Exact y) { return std::pow(x, y); }},
    {Operator::atan2, 6, [](Exact x, Exact y) { return std::atan2(x, y); }}};
// clang-format on

double rounded(DType type, double value) { return type == DType::f32 ? static_cast<float>(value) : value; }

double error_in_ulps(DType type, double computed, Exact exact) {
  if (std::isnan(exact) || std::isnan(computed)) return std::isnan(exact) == std::isnan(computed) ? 0 : HUGE_VAL;
  const bool single = type == DType::f32;
  // Infinity counts as the number after the largest.
  const Exact limit = std::ldexp(Exact{1}, single ? FLT_MAX_EXP : DBL_MAX_EXP);
  exact = std::clamp(exact, -limit, limit);
  const int exponent = std::max(std::ilogb(exact), (single ? FLT_MIN_EXP : DBL_MIN_EXP) - 1);
  const Exact distance = std::abs(std::clamp<Exact>(computed, -limit, limit) - exact);
  return static_cast<double>(std::ldexp(distance, (single ? FLT_MANT_DIG : DBL_MANT_DIG) - 1 - exponent));
}

/// Draws arguments. KILN_MATH_SWEEP multiplies how many, and has the worst errors printed.
class Sweep {
 public:
  explicit Sweep(DType type) : type_(type) {}

  static std::size_t rows() { return std::size_t{65536} * (is_long() ? std::stoi(environment("KILN_MATH_SWEEP")) : 1); }
  static bool is_long() { return !environment("KILN_MATH_SWEEP").empty(); }

  double between(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }
  /// Of either sign, and spread evenly over the exponents.
  double binades(double low, double high) { return std::copysign(std::exp2(between(low, high)), between(-1, 1)); }
  double any() { return type_ == DType::f32 ? binades(-149, 128) : binades(-1074, 1024); }
  double exponent() { return type_ == DType::f32 ? between(-105, 90) : between(-746, 711); }

  double argument(std::size_t row) {
    switch (row % 8) {  // clang-format off
      case 0: return any();
      case 1: return exponent();
      case 2: return between(-28, 28);
      case 3: return std::round(binades(0, 44)) * (std::numbers::pi / 2);
      case 4: return binades(-30, 0) + std::round(between(-1.5, 1.5));
      case 5: return between(-4, 4);
      default: return between(-1.5, 1.5);
    }  // clang-format on
  }

 private:
  DType type_;
  std::mt19937_64 random_;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same on every run.
};

std::vector<double> specials(DType type) {
  const bool single = type == DType::f32;
  std::vector<double> values = {std::nan("")};
  // The last two are the reals of each type that lie nearest to a multiple of pi / 2.
  for (const double value :
       {0.0, 0.5, 1.0, 2.0, 3.0, 1e6, HUGE_VAL, single ? FLT_MAX : DBL_MAX, single ? FLT_MIN : DBL_MIN,
        single ? FLT_TRUE_MIN : DBL_TRUE_MIN, 0x1.f37c8ap+95, 0x1.6ac5b262ca1ffp+849})
    values.insert(values.end(), {value, -value});
  return values;
}

/// The special values, every finite `f16`, and a sweep.
std::vector<Array> unary_arguments(DType type) {
  std::vector<double> values = specials(type);
  for (int bits = 0; bits < 0x7c00; ++bits) {
    const double value = std::ldexp(bits % 1024 + (bits < 1024 ? 0 : 1024), std::max(bits / 1024, 1) - 25);
    values.insert(values.end(), {value, -value});
  }
  for (Sweep sweep(type); values.size() < 65536 + Sweep::rows();) values.push_back(sweep.argument(values.size()));
  Array column{type};
  for (const double value : values) column.values.emplace_back(rounded(type, value));
  return {column};
}

std::vector<Array> binary_arguments(DType type) {
  std::vector<Array> columns = {{type}, {type}};
  const auto add = [&](double x, double y) {
    columns[0].values.emplace_back(rounded(type, x));
    columns[1].values.emplace_back(rounded(type, y));
  };
  for (const double x : specials(type))
    for (const double y : specials(type)) add(x, y);
  Sweep sweep(type);
  for (std::size_t row = columns[0].values.size(); row < Sweep::rows(); ++row) {
    const double x = rounded(type, sweep.argument(row / 4));
    // Half of the powers are spread over the whole range of results, where errors in the logarithm count most.
    const double y = row % 2 == 0 ? sweep.exponent() / std::log(std::abs(x)) : sweep.argument(row / 32);
    add(x, row % 4 == 1 ? std::round(y) : y);
  }
  return columns;
}

void check_bounds(const std::vector<Function>& functions, const std::vector<Array>& columns) {
  const DType type = columns[0].type;
  const auto argument = [&](const Array& column, std::size_t row) { return std::get<double>(column.values[row]); };
  std::vector<Formula> formulas;
  std::vector<std::vector<Exact>> exact;
  for (const Function& function : functions) {
    formulas.push_back({function.op, type, columns.size() == 1 ? std::vector{0} : std::vector{0, 1}});
    exact.emplace_back();
    for (std::size_t row = 0; row < columns[0].values.size(); ++row)
      exact.back().push_back(function.exact(argument(columns.front(), row), argument(columns.back(), row)));
  }
  const auto check_device = [&](const Device& device, int lanes) {
    const std::vector<Scalars> results = tabulate(device, columns, formulas, lanes);
    for (std::size_t place = 0; place < functions.size(); ++place) {
      std::pair<double, std::size_t> worst;
      for (std::size_t row = 0; row < exact[place].size(); ++row)
        worst = std::max(worst, {error_in_ulps(type, std::get<double>(results[place][row]), exact[place][row]), row});
      const std::string report =
          fmt::format("{} {}x{} on {}: {:.2f} ulp at {}, {}", ir::info(functions[place].op).name, name_of(type), lanes,
                      device.info().id, worst.first, argument(columns.front(), worst.second),
                      argument(columns.back(), worst.second));
      if (Sweep::is_long()) std::puts(report.c_str());
      CHECK_MESSAGE(worst.first <= functions[place].ulps, report);
    }
  };
  on_devices({"cpu", "cuda"}, [&](const Device& device) { check_device(device, 1); });
  on_devices({"cpu", "opencl", "emulated", "cuda"}, [&](const Device& device) { check_device(device, 4); });
  check_ptx([&](const Target& target) { return tabulating_kernel(target, columns, formulas, 2); });
}

TEST_CASE("functions of one argument keep their ulp bounds") {
  for (const DType type : {DType::f32, DType::f64}) check_bounds(kUnary, unary_arguments(type));
}

TEST_CASE("functions of two arguments keep their ulp bounds") {
  for (const DType type : {DType::f32, DType::f64}) check_bounds(kBinary, binary_arguments(type));
}

TEST_CASE("functions are exact where users count on it") {
  struct Known {
    Operator op;
    double argument;
    double value;
  };
  const Known known[] = {
      {Operator::exp, 0, 1},      {Operator::exp, -HUGE_VAL, 0},   {Operator::exp, HUGE_VAL, HUGE_VAL},
      {Operator::exp2, 10, 1024}, {Operator::log, 1, 0},           {Operator::log2, 0.125, -3},
      {Operator::cos, 0, 1},      {Operator::sin, 0, 0},           {Operator::cosh, 0, 1},
      {Operator::tanh, 30, 1},    {Operator::tanh, -HUGE_VAL, -1}, {Operator::expm1, -100, -1},
      {Operator::erf, 30, 1},     {Operator::erfc, HUGE_VAL, 0},   {Operator::erfc, -30, 2},
      {Operator::acos, 1, 0},     {Operator::cbrt, -27, -3},       {Operator::log1p, 0, 0}};
  for (const DType type : {DType::f32, DType::f64}) {
    Array column{type, Scalars(1024, 0.0)};
    std::vector<Formula> formulas;
    for (const Known& one : known) {
      column.values[formulas.size()] = one.argument;
      formulas.push_back({one.op, type, {0}});
    }
    on_devices({"cpu", "cuda"}, [&](const Device& device) {
      const std::vector<Scalars> results = tabulate(device, {&column, 1}, formulas, 1);
      for (std::size_t row = 0; row < formulas.size(); ++row)
        CHECK_MESSAGE(std::get<double>(results[row][row]) == known[row].value,
                      std::string(ir::info(known[row].op).name));
    });
  }
}

}  // namespace
}  // namespace kiln::testing
