#include "templates/scatter/keys.h"

#include <algorithm>
#include <optional>

#include "templates/solo.h"

namespace kiln::templates::scatter {
namespace {

using ir::Expr;
using ir::Index;
using ir::Operator;
using ir::Variable;

/// With no more bins or terms than this, trying every term for every bin costs little.
constexpr double kFew = 16;

/// The value that an equality gives to a variable.
std::optional<Expr> solve_for(const Variable& variable, const Expr& equality) {
  Index sum;  // The equality is `sum == computed`.
  Expr computed = ir::index_value(0);
  if (const auto* test = equality.as<ir::Test>(); test != nullptr && test->condition.is_equality()) {
    sum = test->condition.index();
  } else if (const auto* apply = equality.as<ir::Apply>(); apply != nullptr && apply->op == Operator::equal) {
    const bool is_left = apply->operands[0].uses(variable);
    sum = ir::as_index(apply->operands[is_left ? 0 : 1]).value_or(0);
    computed = apply->operands[is_left ? 1 : 0];
  }
  const int64_t sign = sum.coefficient(variable).value_or(0);
  if (std::abs(sign) != 1 || computed.uses(variable)) return std::nullopt;
  const Expr value = ir::apply(Operator::subtract, {computed, ir::index_value(sum - Index(variable) * sign)});
  return sign > 0 ? value : ir::apply(Operator::negate, {value});
}

/// Any reduction is a scatter, if perhaps one without keys.
Scatter as_scatter(const Expr& node) {
  Scatter scatter{node, *node.as<ir::Reduce>()};
  std::vector<Expr> others;
  for (const Expr& test : ir::conjuncts(scatter.terms.condition)) {
    const std::size_t known = scatter.keys.size();
    for (const Variable& bin : node.free_variables()) {
      const std::optional<Expr> value = solve_for(bin, test);
      const auto is_tangled = [&](const Key& key) { return key.value.uses(bin) || test.uses(key.bin); };
      if (!value || std::ranges::any_of(scatter.keys, is_tangled)) continue;
      scatter.keys.push_back({bin, *value});
    }
    if (scatter.keys.size() == known) others.push_back(test);
  }
  scatter.terms.condition = ir::conjunction(others);
  return scatter;
}

}  // namespace

std::vector<Variable> Scatter::bins() const {
  std::vector<Variable> variables;
  std::ranges::transform(keys, std::back_inserter(variables), &Key::bin);
  return variables;
}

bool Scatter::is_bin(const Variable& variable) const { return std::ranges::contains(keys, variable, &Key::bin); }

bool Scatter::moves_keys(const Variable& variable) const {
  return std::ranges::any_of(keys, [&](const Key& key) { return key.bin == variable || key.value.uses(variable); });
}

Expr Scatter::named_bin(const std::vector<Variable>& outer) const {
  Expr number = ir::index_value(number_of(outer));
  std::vector<Expr> exists;
  for (const auto& [bin, value] : keys) {
    const Expr extent = ir::index_value(bin.extent());
    number = ir::apply(Operator::add, {ir::apply(Operator::multiply, {number, extent}), value});
    exists.push_back(ir::apply(Operator::less, {ir::cast(DType::u64, value), ir::cast(DType::u64, extent)}));
  }
  const Expr none = ir::index_value(count_of(outer) * count_of(bins()));
  return ir::cast(DType::i32, ir::apply(Operator::select, {ir::conjunction(exists), number, none}));
}

std::vector<Scatter> find_scatters(const ir::Group& group) {
  std::vector<Scatter> scatters;
  for (const Expr& node : outermost_reductions(group)) {
    Scatter scatter = as_scatter(node);
    const double terms = points_of(scatter.terms.variables);
    if (points_of(scatter.bins()) > kFew && terms > kFew && terms < 0x1p62) scatters.push_back(std::move(scatter));
  }
  return scatters;
}

}  // namespace kiln::templates::scatter
