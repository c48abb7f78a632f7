#include "compiler/passes/factors.h"

#include <algorithm>
#include <cmath>

namespace kiln::passes {
namespace {

using namespace ir;

constexpr int kMostLevels = 4;
constexpr double kFewestTerms = 16;

struct Product {
  std::vector<Expr> factors;
  std::vector<std::pair<Operator, Expr>> scales;  ///< Constants to multiply or divide by.
};

/// Whether it changes neither which sums overflow, by much, nor which are NaN.
bool is_scale(const Expr& expr) {
  const auto* node = expr.as<Constant>();
  return node != nullptr && std::isnormal(std::get<double>(node->value)) &&
         std::abs(std::ilogb(std::get<double>(node->value))) <= 24;
}

void take_apart(const Expr& term, int depth, Product& product) {
  const auto* node = term.as<Apply>();
  const bool has_room = node != nullptr && depth < kMostLevels;
  if (is_scale(term)) {
    product.scales.emplace_back(Operator::multiply, term);
  } else if (has_room && node->op == Operator::divide && is_scale(node->operands[1])) {
    product.scales.emplace_back(Operator::divide, node->operands[1]);
    take_apart(node->operands[0], depth + 1, product);
  } else if (has_room && node->op == Operator::multiply) {
    for (const Expr& operand : node->operands) take_apart(operand, depth + 1, product);
  } else {
    product.factors.push_back(term);
  }
}

bool has_indices_of(const Expr& operand, const Expr& factor) {
  return std::ranges::includes(operand.free_variables(), factor.free_variables());
}

std::optional<Expr> paired(const Reduce& sum) {
  Product product;
  take_apart(sum.term, 0, product);
  if (product.factors.size() + product.scales.size() < 3) return std::nullopt;
  std::ranges::sort(product.factors, std::greater<>(), [](const Expr& one) { return one.free_variables().size(); });
  std::vector<Expr> operands;
  for (const Expr& factor : product.factors) {
    // The last operand is the smaller, such as a filter.
    const auto host =
        std::find_if(operands.rbegin(), operands.rend(), [&](const Expr& one) { return has_indices_of(one, factor); });
    if (host == operands.rend()) {
      operands.push_back(factor);
    } else {
      *host = ir::apply(Operator::multiply, {*host, factor});
    }
  }
  if (operands.size() != 2) return std::nullopt;
  Expr result = reduce(Reducer::sum, sum.variables, sum.condition, ir::apply(Operator::multiply, operands));
  for (const auto& [op, scale] : product.scales) result = ir::apply(op, {result, scale});
  return result;
}

}  // namespace

void pair_factors(FusedProgram& fused) {
  const auto change = [](const Expr& node) {
    const auto* sum = node.as<Reduce>();
    const bool is_long = sum != nullptr && points_of(sum->variables) >= kFewestTerms;
    return is_long && sum->reducer == Reducer::sum && is_real(node.type()) ? paired(*sum).value_or(node) : node;
  };
  for (Group& group : fused.groups) {
    // A product is the only reduction of its group.
    if (find_all<Reduce>(values_of(group)).size() != 1) continue;
    for (Store& store : group.stores) store.value = rewrite(store.value, change);
  }
}

}  // namespace kiln::passes
