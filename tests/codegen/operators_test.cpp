#include <fmt/format.h>

#include <cmath>
#include <random>

#include "tests/codegen/harness.h"

namespace kiln::testing {
namespace {

using enum ir::Operator;

constexpr std::size_t kRows = 1024;

std::vector<DType> all_types() {
  std::vector<DType> types;
  types.reserve(kDTypeNames.size());
  for (std::size_t type = 0; type < kDTypeNames.size(); ++type) types.push_back(static_cast<DType>(type));
  return types;
}

ir::Scalar as(DType type, ir::Scalar value) {
  return ir::compute(cast, type, std::holds_alternative<double>(value) ? DType::f64 : DType::i64, {&value, 1});
}

/// 32 values at the edges of the type and of those that it is converted to.
Scalars edges(DType type) {
  // clang-format off
  const Scalars reals = {0.0, -0.0, 0.5, -0.5, 1.0, -1.0, 1.5, 2.5, -2.5, 3.0, 0.1, 127.5, -128.5, 255.5, 256.0, 32767.5,
                         65519.99, 65520.0, 0x1p31, -0x1p31, 0x1p31 - 0.5, 0x1p32, 0x1p63, -0x1p63, 0x1p64, 1e30, 1e-7,
                         1 + 0x1p-11 + 0x1p-40, 1 + 0x1p-8 + 0x1p-40, HUGE_VAL, -HUGE_VAL, std::nan("")};
  const Scalars integers = {0, 1, -1, 2, -2, 3, -3, 7, -7, 8, 31, 32, 33, 63, 64, 127, 128, -128, -129, 255, 256, 32768,
                            65535, 65536, 0x1010001, INT32_MAX, INT32_MIN, int64_t{UINT32_MAX}, int64_t{1} << 32,
                            int64_t{0x123456789abc}, INT64_MAX, INT64_MIN};
  // clang-format on
  Scalars values = is_real(type) ? reals : integers;
  for (ir::Scalar& value : values) value = as(type, value);
  return values;
}

/// Two columns of one type hold every pair of edges if their steps are 1 and 32.
Array column(DType type, std::size_t step) {
  const Scalars values = edges(type);
  Array array{type};
  for (std::size_t row = 0; row < kRows; ++row) array.values.push_back(values[row / step % values.size()]);
  return array;
}

std::string text(const ir::Scalar& value) {
  return std::visit([](auto number) { return fmt::to_string(number); }, value);
}

bool same(const ir::Scalar& a, const ir::Scalar& b) {
  return a == b || (text(a).ends_with("nan") && text(b).ends_with("nan"));
}

/// Checks that the device agrees exactly with `ir::compute`.
void check_formulas(const Device& device, const std::vector<Array>& columns, const std::vector<Formula>& formulas,
                    int lanes) {
  const std::vector<Scalars> results = tabulate(device, columns, formulas, lanes);
  for (std::size_t place = 0; place < formulas.size(); ++place) {
    const Formula& formula = formulas[place];
    const DType from = columns[formula.columns.back()].type;
    std::string failure;
    for (std::size_t row = 0; row < kRows && failure.empty(); ++row) {
      Scalars operands;
      for (const int number : formula.columns) operands.push_back(columns[number].values[row]);
      if (formula.constant) operands.push_back(as(from, *formula.constant));
      ir::Scalar expected = ir::compute(formula.op, formula.result, from, operands);
      if (is_real(formula.result)) expected = as(formula.result, expected);
      if (same(results[place][row], expected)) continue;
      failure = fmt::format("{} of {}x{} ({}, {}) to {} gives {}, not {}", ir::info(formula.op).name, name_of(from),
                            lanes, text(operands.front()), text(operands.back()), name_of(formula.result),
                            text(results[place][row]), text(expected));
    }
    CHECK_MESSAGE(failure.empty(), failure);
  }
}

void check_everywhere(const std::vector<Array>& columns, const std::vector<Formula>& formulas,
                      std::initializer_list<int> lane_counts) {
  for (const int lanes : lane_counts) {
    on_devices({"cpu", "opencl", "cuda"},
               [&](const Device& device) { check_formulas(device, columns, formulas, lanes); });
    check_ptx([&](const Target& target) { return tabulating_kernel(target, columns, formulas, lanes); });
  }
}

TEST_CASE("every type is cast and converted to every other as the language says") {
  std::vector<Array> columns;
  std::vector<Formula> formulas;
  for (const DType from : all_types()) {
    for (const DType to : all_types()) {
      formulas.push_back({cast, to, {static_cast<int>(columns.size())}});
      if (is_integer(to)) formulas.push_back({convert, to, {static_cast<int>(columns.size())}});
    }
    columns.push_back(column(from, 1));
  }
  check_everywhere(columns, formulas, {1, 4});
}

TEST_CASE("integers wrap, round down, divide by zero and shift as the language says") {
  std::vector<Array> columns;
  std::vector<Formula> formulas;
  for (const DType type : {DType::i32, DType::u32, DType::i64, DType::u64, DType::boolean}) {
    const int a = static_cast<int>(columns.size());
    columns.insert(columns.end(), {column(type, 1), column(type, 32)});
    for (const auto op : {add, subtract, multiply, floor_divide, remainder, pow, min, max, bit_and, bit_or, bit_xor,
                          shift_left, shift_right, less, less_equal, equal, not_equal})
      formulas.push_back({op, ir::info(op).is_test ? DType::boolean : type, {a, a + 1}});
    for (const auto op : {negate, bit_not, abs, floor}) formulas.push_back({op, type, {a}});
    for (const auto op : {floor_divide, remainder, shift_left, shift_right})
      for (const int64_t constant : {-3, 0, 7, 8, 40}) formulas.push_back({op, type, {a}, constant});
  }
  check_everywhere(columns, formulas, {1, 2});
}

TEST_CASE("exact operators on reals propagate NaN and infinity") {
  std::vector<Array> columns;
  std::vector<Formula> formulas;
  for (const DType type : {DType::f32, DType::f64}) {
    const int a = static_cast<int>(columns.size());
    columns.insert(columns.end(), {column(type, 1), column(type, 32)});
    for (const auto op : {add, subtract, multiply, remainder, min, max, less, less_equal, equal, not_equal})
      formulas.push_back({op, ir::info(op).is_test ? DType::boolean : type, {a, a + 1}});
    for (const auto op : {negate, abs, floor, ceil, round, isnan, isinf})
      formulas.push_back({op, ir::info(op).is_test ? DType::boolean : type, {a}});
    for (const double constant : {0.1, -1e-30, 1.0 / 3, 1e30, -HUGE_VAL, std::nan("")})
      formulas.push_back({max, type, {a}, constant});
    formulas.push_back({floor_divide, type, {a}, -2.0});
  }
  check_everywhere(columns, formulas, {1, 8});
}

TEST_CASE("select chooses among values of every type at every width") {
  std::vector<Array> columns = {column(DType::boolean, 1)};
  std::minstd_rand random;  // NOLINT(cert-msc32-c,cert-msc51-cpp): the same on every run.
  for (ir::Scalar& truth : columns[0].values) truth = static_cast<int64_t>(random() % 2);
  std::vector<Formula> formulas;
  for (const DType type : all_types()) {
    const int a = static_cast<int>(columns.size());
    columns.insert(columns.end(), {column(type, 1), column(type, 32)});
    formulas.push_back({select, type, {0, a, a + 1}});
    formulas.push_back({select, type, {0, a}, is_real(type) ? ir::Scalar{-1.5} : 1});
  }
  check_everywhere(columns, formulas, {1, 2, 16});
}

}  // namespace
}  // namespace kiln::testing
