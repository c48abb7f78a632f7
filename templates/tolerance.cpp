#include "templates/tolerance.h"

#include <algorithm>
#include <limits>
#include <unordered_map>

namespace kiln::templates {
namespace {

using ir::Expr;
using ir::Operator;

/// An ulp of `f16` is at least 2^-11 of the value, which is 16 times the error of a rough `exp`.
constexpr double kMostError = 8;
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

struct Bound {
  double error = 0;  ///< Relative, in units of a rough `exp`'s.
  bool never_negative = false;
};

double unbounded_if_inexact(const std::vector<Bound>& operands) {
  return std::ranges::any_of(operands, &Bound::error) ? kUnbounded : 0;
}

Bound bound_of(const ir::Apply& apply, DType type, const std::vector<Bound>& operands) {
  const Bound& first = operands.front();
  const Bound& last = operands.back();
  const bool both = first.never_negative && last.never_negative;
  const double larger = std::max(first.error, last.error);
  switch (apply.op) {
    case Operator::exp:
      return {1 + unbounded_if_inexact(operands), true};
    case Operator::erfc:
      return {4 + unbounded_if_inexact(operands), true};
    case Operator::multiply:
    case Operator::divide:
      return {first.error + last.error, both};
    case Operator::add:
      return {both ? larger : unbounded_if_inexact(operands), both};
    case Operator::min:
      return {larger, both};
    case Operator::max:
      return {larger, first.never_negative || last.never_negative};
    case Operator::negate:
      return {first.error};
    case Operator::abs:
    case Operator::sqrt:
    case Operator::rsqrt:
      return {first.error, true};
    case Operator::log1p:
      return {both ? first.error : unbounded_if_inexact(operands), both};
    case Operator::select:
      return {std::max(larger, operands[1].error), operands[1].never_negative && last.never_negative};
    case Operator::cast:
      if (type == DType::f32 || type == DType::f64) return first;
      [[fallthrough]];
    default:
      return {unbounded_if_inexact(operands)};
  }
}

Bound bound_of(const Expr& node, const std::unordered_map<Expr, Bound>& known) {
  std::vector<Bound> operands;
  for (const Expr& child : ir::children(node)) operands.push_back(known.at(child));
  if (const auto* apply = node.as<ir::Apply>()) return bound_of(*apply, node.type(), operands);
  if (const auto* constant = node.as<ir::Constant>())
    return {.never_negative = is_real(node.type()) && std::get<double>(constant->value) >= 0};
  if (const auto* reduce = node.as<ir::Reduce>()) {
    const Bound& term = known.at(reduce->term);
    const bool adds = reduce->reducer == ir::Reducer::sum || reduce->reducer == ir::Reducer::mean;
    if (adds && term.never_negative) return {std::max(term.error, known.at(reduce->condition).error), true};
  }
  return {unbounded_if_inexact(operands)};
}

}  // namespace

bool tolerates_rough_math(const ir::Group& group) {
  std::vector<Expr> values;
  for (const ir::Store& store : all_stores(group)) values.push_back(store.value);
  std::unordered_map<Expr, Bound> bounds;
  for (const Expr& node : ir::post_order(values)) bounds.emplace(node, bound_of(node, bounds));
  return std::ranges::all_of(values, [&](const Expr& value) {
    const auto* rounding = value.as<ir::Apply>();
    const bool is_rounded = is_real(value.type()) && size_of(value.type()) == 2 && rounding != nullptr &&
                            (rounding->op == Operator::convert || rounding->op == Operator::cast);
    return is_rounded ? bounds.at(rounding->operands[0]).error <= kMostError : bounds.at(value).error == 0;
  });
}

}  // namespace kiln::templates
