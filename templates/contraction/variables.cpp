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

const ir::Access* access_of(const Expr& factor) { return before_cast(factor).as<ir::Access>(); }

/// The one summed variable in a subscript that has others too, if it moves the subscript by 1 or by -1.
std::optional<Variable> tap_of(const ir::Reduce& sum, const Index& subscript) {
  const auto is_used = [&](const Variable& variable) { return subscript.uses(variable); };
  if (subscript.variables().size() < 2 || std::ranges::count_if(sum.variables, is_used) != 1) return std::nullopt;
  const Variable& tap = *std::ranges::find_if(sum.variables, is_used);
  return std::abs(subscript.coefficient(tap).value_or(0)) == 1 ? std::optional(tap) : std::nullopt;
}

/// Sums over the first `size` values of `subscript` in place of its tap.
Expr sum_over_subscript(ir::Reduce sum, const Variable& tap, const Index& subscript, int64_t size) {
  const Variable summed(tap.name(), size);
  std::ranges::replace(sum.variables, tap, summed);
  const Index value = tap + (summed - subscript) * *subscript.coefficient(tap);
  const Expr condition =
      ir::conjunction({ir::test(Condition::non_negative(value)), ir::test(Condition::less(value, tap.extent())),
                       ir::substitute(sum.condition, {{tap, value}})});
  return ir::reduce(sum.reducer, sum.variables, condition, ir::substitute(sum.term, {{tap, value}}));
}

/// Divisions by `period` fold away if `variable + shift` is written as `period * quotient + phase`.
struct Period {
  int64_t period = 1;
  int64_t shift = 0;
};
using Periods = std::map<Variable, Period>;

/// Whether the atom moves evenly from each period of its one variable to the next.
bool folds_away(const ir::Term& term, const Variable& variable, int64_t period) {
  const Variable quotient("quotient", variable.extent() + 1);
  const Index split = Index(quotient) * period + Variable("phase", period);
  return Index::sum({term}).substitute({{variable, split}}).coefficient(quotient).has_value();
}

void find_periods(const Index& index, Periods& periods) {
  constexpr int64_t kMostTries = 64;
  for (const ir::Term& term : index.terms()) {
    const ir::Atom& atom = term.atom;
    if (atom.kind() != ir::Atom::Kind::quotient && atom.kind() != ir::Atom::Kind::remainder) continue;
    find_periods(atom.left(), periods);
    const std::vector<Variable> used = atom.left().variables();
    if (used.size() != 1) continue;
    const int64_t divisor = atom.right().constant();
    Period& found = periods[used.front()];
    if (const std::optional<int64_t> step = atom.left().coefficient(used.front())) {
      found.period = std::lcm(found.period, divisor / std::gcd(divisor, *step));
      if (*step == 1 && divisor == found.period) found.shift = floor_mod(atom.left().constant(), divisor);
      continue;
    }
    // A stride and a dilation with a common factor nest their divisions.
    for (int64_t factor = 1; factor <= std::min(divisor, kMostTries); ++factor) {
      if (!folds_away(term, used.front(), found.period * factor)) continue;
      found.period *= factor;
      break;
    }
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

const Expr& before_cast(const Expr& factor) {
  const auto* apply = factor.as<ir::Apply>();
  return apply && apply->op == ir::Operator::cast ? apply->operands.front() : factor;
}

Expr slide_window_off(const ir::Program& program, const Expr& sum, int factor) {
  Expr result = sum;
  for (std::size_t dimension = 0;; ++dimension) {
    const ir::Access* access = access_of(result.as<ir::Reduce>()->term.as<ir::Apply>()->operands[factor]);
    if (access == nullptr || dimension == access->subscripts.size()) return result;
    const Index& subscript = access->subscripts[dimension];
    const int64_t size = program.tensors[access->tensor].type.size(dimension).as_constant().value_or(0);
    const std::optional<Variable> tap = tap_of(*result.as<ir::Reduce>(), subscript);
    if (!tap || size < 2 || 2 * size > 3 * tap->extent()) continue;
    const Expr changed = sum_over_subscript(*result.as<ir::Reduce>(), *tap, subscript, size);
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

std::vector<Window> spread_taps(ir::Substitution& domain, const Expr& sum, int factor, int count) {
  constexpr int64_t kMostTaps = 11;  // Each result adds up its taps in code of their own.
  const ir::Reduce& reduce = *sum.as<ir::Reduce>();
  const std::vector<Expr>& factors = reduce.term.as<ir::Apply>()->operands;
  const ir::Access* access = access_of(factors[factor]);
  std::vector<Window> windows;
  for (std::size_t i = access != nullptr ? access->subscripts.size() : 0; i-- > 0 && std::ssize(windows) < count;) {
    const Index subscript = access->subscripts[i].substitute(domain);
    std::vector<Variable> pair = subscript.variables();
    const auto is_summed = [&](const Variable& variable) { return std::ranges::contains(reduce.variables, variable); };
    if (pair.size() != 2 || std::ranges::partition(pair, is_summed).size() != 1) continue;
    const Variable& tap = pair.front();
    const Variable& row = pair.back();
    if (subscript.coefficient(row) != 1 || !subscript.coefficient(tap) || tap.extent() > kMostTaps) continue;
    if (ir::substitute(factors[1 - factor], domain).uses(row)) continue;

    Window window{row, tap, *subscript.coefficient(tap)};
    window.position = {row.name(), row.extent() + window.halo()};
    ir::Substitution spread = domain;
    for (auto& [variable, index] : spread) {
      index = index.substitute({{row, window.position - Index(tap) * window.step - window.first()}});
    }
    if (ir::substitute(factors[factor], spread).uses(tap)) continue;
    domain = std::move(spread);
    windows.push_back(window);
  }
  return windows;
}

}  // namespace kiln::templates::contraction
