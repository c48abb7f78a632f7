#include "templates/blocked/exact_reals.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "templates/contraction/variables.h"

namespace kiln::templates::blocked {
namespace {

using ir::Expr;
using ir::Operator;

double magnitude(ir::Scalar integer) { return std::abs(static_cast<double>(std::get<int64_t>(integer))); }

double largest_magnitude(DType type) {
  return size_of(type) < 4 ? std::max(magnitude(ir::lowest(type)), magnitude(ir::highest(type))) : HUGE_VAL;
}

/// A bound on a narrow integer, or on a sum of a few, such as an element less its zero point.
double magnitude_of(const Expr& value, int depth = 4) {
  if (!is_integer(value.type())) return HUGE_VAL;
  const auto* constant = value.as<ir::Constant>();
  if (constant != nullptr && !is_unsigned(value.type())) return magnitude(constant->value);
  const auto* apply = value.as<ir::Apply>();
  const bool may_look_inside =
      apply != nullptr && depth > 0 && size_of(value.type()) >= 4 && !is_unsigned(value.type());
  if (!may_look_inside ||
      (apply->op != Operator::cast && apply->op != Operator::add && apply->op != Operator::subtract))
    return largest_magnitude(value.type());
  double total = 0;
  for (const Expr& operand : apply->operands) total += magnitude_of(operand, depth - 1);
  return total;
}

Expr as_real_sum(const Expr& node, bool has_f64) {
  const auto* sum = node.as<ir::Reduce>();
  if (sum == nullptr || sum->reducer != ir::Reducer::sum || node.type() != DType::i64 ||
      std::ranges::any_of(sum->variables, &ir::Variable::is_dynamic))
    return node;
  const auto* product = contraction::before_cast(sum->term).as<ir::Apply>();
  if (product == nullptr || product->op != Operator::multiply) return node;

  const double term = magnitude_of(product->operands[0]) * magnitude_of(product->operands[1]);
  const double total = term * ir::points_of(sum->variables);
  if (!(term <= std::numeric_limits<std::int32_t>::max() && total <= (has_f64 ? 0x1p53 : 0x1p24))) return node;
  const DType real = total <= 0x1p24 ? DType::f32 : DType::f64;
  const Expr terms =
      ir::apply(Operator::multiply, {ir::cast(real, product->operands[0]), ir::cast(real, product->operands[1])});
  return ir::cast(DType::i64, ir::reduce(ir::Reducer::sum, sum->variables, sum->condition, terms));
}

}  // namespace

ir::Group in_exact_reals(ir::Group group, bool has_f64) {
  for (ir::Store& store : group.stores)
    store.value = ir::rewrite(store.value, [&](const Expr& node) { return as_real_sum(node, has_f64); });
  return group;
}

}  // namespace kiln::templates::blocked
