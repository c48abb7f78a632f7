#include "templates/contraction/variables.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;

/// The access that a factor is, but for its type.
const ir::Access* access_of(const Expr& factor) {
  const auto* apply = factor.as<ir::Apply>();
  return (apply && apply->op == ir::Operator::cast ? apply->operands.front() : factor).as<ir::Access>();
}

/// Sums over the values of `subscript`, from 0 to `size`, in place of its one summed variable, if those are not many
/// more.
Expr sum_over_subscript(const Expr& sum, const Index& subscript, int64_t size) {
  ir::Reduce reduce = *sum.as<ir::Reduce>();
  const auto is_used = [&](const Variable& variable) { return subscript.uses(variable); };
  if (subscript.variables().size() < 2 || std::ranges::count_if(reduce.variables, is_used) != 1) return sum;
  Variable& summed = *std::ranges::find_if(reduce.variables, is_used);
  const Variable old = summed;
  const int64_t sign = subscript.coefficient(old).value_or(0);
  if (std::abs(sign) != 1 || size < 2 || 2 * size > 3 * old.extent()) return sum;

  summed = Variable(old.name(), size);
  const Index value = (summed - (subscript - Index(old) * sign)) * sign;
  const Expr condition =
      ir::conjunction({ir::test(Condition::non_negative(value)), ir::test(Condition::less(value, old.extent())),
                       ir::substitute(reduce.condition, {{old, value}})});
  return ir::reduce(reduce.reducer, reduce.variables, condition, ir::substitute(reduce.term, {{old, value}}));
}

/// Divisions by `period` fold away if `variable + shift` is written as `period * quotient + phase`.
struct Period {
  int64_t period = 1;
  int64_t shift = 0;
};
using Periods = std::map<Variable, Period>;

void find_periods(const Index& index, Periods& periods) {
  for (const auto& [atom, coefficient] : index.terms()) {
    if (atom.kind() != ir::Atom::Kind::quotient && atom.kind() != ir::Atom::Kind::remainder) continue;
    find_periods(atom.left(), periods);
    const std::vector<Variable> used = atom.left().variables();
    const std::optional<int64_t> step = used.size() == 1 ? atom.left().coefficient(used.front()) : std::nullopt;
    if (!step) continue;
    const int64_t divisor = atom.right().constant();
    Period& found = periods[used.front()];
    found.period = std::lcm(found.period, divisor / std::gcd(divisor, *step));
    if (*step == 1) found.shift = floor_mod(atom.left().constant(), divisor);
  }
}

Periods periods_of(const Expr& sum) {
  Periods periods;
  for (const Expr& node : ir::post_order({&sum, 1})) {
    if (const auto* test = node.as<ir::Test>()) find_periods(test->condition.index(), periods);
    if (const auto* access = node.as<ir::Access>()) {
      for (const Index& subscript : access->subscripts) find_periods(subscript, periods);
    }
  }
  return periods;
}

/// Whether `variable` counts narrow groups: both factors, and no condition, depend on its quotient.
bool counts_narrow_groups(const Expr& sum, const Variable& variable, Period period, int merge) {
  constexpr int64_t kMostChannels = 64;
  const ir::Reduce& reduce = *sum.as<ir::Reduce>();
  const Variable group("group", ceil_div(variable.extent(), period.period));
  const auto depends = [&](const Expr& factor) {
    return ir::substitute(factor, {{variable, Index(group) * period.period}}).uses(group);
  };
  return period.shift == 0 && period.period * merge <= kMostChannels && group.extent() >= merge &&
         !reduce.condition.uses(variable) && std::ranges::all_of(reduce.term.as<ir::Apply>()->operands, depends);
}

}  // namespace

Expr slide_window_off(const ir::Program& program, const Expr& sum, int factor) {
  Expr result = sum;
  for (std::size_t dimension = 0;; ++dimension) {
    const ir::Access* access = access_of(result.as<ir::Reduce>()->term.as<ir::Apply>()->operands[factor]);
    if (access == nullptr || dimension == access->subscripts.size()) return result;
    const std::vector<int64_t>& shape = program.tensors[access->tensor].type.shape;
    const Expr changed = sum_over_subscript(result, access->subscripts[dimension], shape[dimension]);
    if (changed.as<ir::Reduce>() && changed.free_variables() == sum.free_variables()) result = changed;
  }
}

std::optional<SplitDomain> split_domain(const std::vector<Variable>& domain, const Expr& sum, Form form) {
  Periods periods = periods_of(sum);
  SplitDomain split;
  bool folds = false;
  for (const Variable& variable : domain) {
    const auto [period, shift] = periods[variable];
    if (period == 1 || period > variable.extent()) {
      split.domain.emplace_back(variable, variable);
      continue;
    }
    // Phases that the shift never separates choose the same elements of the image, and so are columns even unfolded.
    const int64_t alike = form.fold ? period : std::gcd(period, shift);
    const bool merges =
        form.merge > 1 && !split.merged && counts_narrow_groups(sum, variable, {period, shift}, form.merge);
    const int64_t outer_period = period * (merges ? form.merge : 1);
    const int64_t start = form.fold ? -shift : 0;
    const Variable quotient(variable.name(), ceil_div(variable.extent() - start, outer_period));
    const Variable middle(variable.name() + "_phase", outer_period / alike);
    const Variable inner(variable.name() + "_inner", alike);
    split.domain.emplace_back(variable, Index(quotient) * outer_period + Index(middle) * alike + inner + start);
    if (merges) split.merged = middle;
    folds = folds || start != 0;
  }
  if (folds != form.fold || split.merged.has_value() != (form.merge > 1)) return std::nullopt;
  return split;
}

}  // namespace kiln::templates::contraction
