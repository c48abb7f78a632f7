#include "compiler/passes/solve_constraints.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "ir/checked.h"
#include "ir/facts.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// One step towards a solution: `variable` becomes `value`, in terms of `fresh` variables, and the equality that was
/// used becomes `remainder`. The terms of the reduction stay the same ones.
struct Step {
  Variable variable;
  Index value;
  std::vector<Variable> fresh;
  Condition remainder;
};

/// A reduction variable, and its coefficient in a sum that has it nowhere else.
struct Unknown {
  Variable variable;
  int64_t coefficient;
};

/// A dynamic variable counts with its limit, so that no sum is left to grow with a run-time size.
int64_t most_values(const Variable& variable) { return variable.range().high + 1; }

std::vector<Unknown> linear_unknowns(const Index& index, const std::vector<Variable>& variables) {
  std::vector<Unknown> unknowns;
  for (const Variable& variable : variables) {
    const int64_t coefficient = index.coefficient(variable).value_or(0);
    if (coefficient != 0) unknowns.push_back({variable, coefficient});
  }
  return unknowns;
}

/// By Euclid's algorithm. The two have no common factor.
int64_t modular_inverse(int64_t value, int64_t modulus) {
  std::pair<int64_t, int64_t> remainders{modulus, floor_mod(value, modulus)};
  std::pair<int64_t, int64_t> multipliers{0, 1};
  while (remainders.second != 0) {
    const int64_t quotient = remainders.first / remainders.second;
    remainders = {remainders.second, remainders.first % remainders.second};
    multipliers = {multipliers.second, multipliers.first - quotient * multipliers.second};
  }
  return floor_mod(multipliers.first, modulus);
}

/// The distance between the values of an unknown that satisfy one congruence.
int64_t period(const Unknown& unknown, int64_t modulus) { return modulus / std::gcd(modulus, unknown.coefficient); }

/// How many times fewer values an unknown has once it satisfies a congruence.
double thinning(const Unknown& unknown, int64_t modulus) {
  const int64_t extent = most_values(unknown.variable);
  return static_cast<double>(extent) / static_cast<double>(ceil_div(extent, period(unknown, modulus)));
}

/// For `(b * r + rest) % m == c`: `r` starts at a phase that `rest` decides, and steps by its period.
std::optional<Step> solve_congruence(const Index& equality, const std::vector<Variable>& variables) {
  if (equality.terms().size() != 1) return std::nullopt;
  const auto& [atom, coefficient] = equality.terms()[0];
  if (atom.kind() != Atom::Kind::remainder || coefficient != 1) return std::nullopt;
  const int64_t modulus = atom.right().constant();
  const std::vector<Unknown> unknowns = linear_unknowns(atom.left(), variables);
  if (unknowns.empty()) return std::nullopt;
  const Unknown r = std::ranges::max(unknowns, {}, [&](const Unknown& each) { return thinning(each, modulus); });
  const int64_t step = period(r, modulus);
  const int64_t common = modulus / step;
  const Index rest = atom.left() - r.variable * r.coefficient + equality.constant();
  // The sign goes to the coefficient or to the rest, whichever makes the phase read `(o + 1) % 2`.
  const Index target = r.coefficient < 0 ? rest : -rest;
  const Index phase = target / common * modular_inverse(std::abs(r.coefficient) / common, step) % step;
  const Variable t(r.variable.name(), divide_up(r.variable.size(), step));
  return Step{r.variable, phase + step * t, {t}, Condition::zero(target % common)};
}

/// For an equality with `(k + c) // d` or `(k + c) % d` in it: those two become variables in place of `k`.
std::optional<Step> split_variable(const Index& equality, const std::vector<Variable>& variables) {
  for (const auto& [atom, coefficient] : equality.terms()) {
    if (atom.kind() != Atom::Kind::quotient && atom.kind() != Atom::Kind::remainder) continue;
    const int64_t offset = atom.left().constant();
    const int64_t divisor = atom.right().constant();
    const std::optional<Variable> k = (atom.left() - offset).as_variable();
    if (!k || !std::ranges::contains(variables, *k) || most_values(*k) <= divisor) continue;
    const Variable high(k->name() + "_high", divide_up(k->size() + offset, divisor));
    const Variable low(k->name() + "_low", divisor);
    if (most_values(high) >= most_values(*k)) continue;
    return Step{*k, divisor * high + low - offset, {high, low}, Condition::zero(equality)};
  }
  return std::nullopt;
}

/// For `a * i + rest == 0`: `i` is a quotient, and what is left is a congruence.
std::optional<Step> eliminate_variable(const Index& equality, const std::vector<Variable>& variables) {
  const std::vector<Unknown> unknowns = linear_unknowns(equality, variables);
  if (unknowns.empty()) return std::nullopt;
  // Phases complicate every later address, so they must save more than a few terms at the borders.
  constexpr double kPhasePenalty = 1.3;
  const auto saving = [&](const Unknown& chosen) {
    const int64_t modulus = std::abs(chosen.coefficient);
    double by_phase = 1;
    for (const Unknown& other : unknowns) by_phase = std::max(by_phase, thinning(other, modulus));
    return static_cast<double>(most_values(chosen.variable)) * by_phase / (modulus > 1 ? kPhasePenalty : 1);
  };
  const Unknown i = std::ranges::max(unknowns, {}, saving);
  const Index rest = equality - i.variable * i.coefficient;
  const Index multiple = i.coefficient > 0 ? -rest : rest;
  const int64_t divisor = std::abs(i.coefficient);
  return Step{i.variable, multiple / divisor, {}, Condition::zero(multiple % divisor)};
}

struct Ratio {
  int64_t numerator;
  int64_t denominator;
};

/// How fast an index moves with a variable, either way, where no `min` or `max` holds it still.
std::optional<Ratio> pace(const Index& index, const Variable& variable) {
  const auto term = std::ranges::find_if(index.terms(), [&](const Term& each) { return each.atom.uses(variable); });
  if (term == index.terms().end() || term->atom.kind() == Atom::Kind::product) return std::nullopt;
  const Atom& atom = term->atom;
  std::optional<Ratio> inner = Ratio{1, 1};
  if (atom.kind() != Atom::Kind::variable)
    inner = pace(atom.left().uses(variable) ? atom.left() : atom.right(), variable);
  if (!inner) return std::nullopt;
  const int64_t divisor = atom.kind() == Atom::Kind::quotient ? atom.right().constant() : 1;
  return Ratio{checked::multiply(inner->numerator, std::abs(term->coefficient)),
               checked::multiply(inner->denominator, divisor)};
}

/// For `j == clamp(w - 1, 0, 99)` or `j == 3 * w // 7`, as in the gradient of a resampling: no formula gives `w`, but
/// it lies in a short window that moves with `j`. The equality stays.
std::optional<Step> narrow_variable(const Index& equality, const std::vector<Variable>& variables) {
  std::vector<Term> fixed(equality.terms().begin(), equality.terms().end());
  std::erase_if(fixed, [&](const Term& term) {
    return std::ranges::any_of(variables, [&](const Variable& each) { return term.atom.uses(each); });
  });
  Facts facts;
  facts.assume(Condition::zero(equality));
  for (const Variable& w : variables) {
    const std::optional<Ratio> ratio = fixed.empty() ? std::nullopt : pace(equality, w);
    if (!ratio) continue;
    for (const int64_t sign : {1, -1}) {
      const Index centre = Index::sum(fixed) * (sign * ratio->denominator) / ratio->numerator;
      const Interval window = facts.range(w - centre);
      if (window.empty() || checked::add(window.high, -window.low) >= most_values(w) / 2) continue;
      const Variable t(w.name(), window.high - window.low + 1);
      return Step{w, centre + window.low + t, {t}, Condition::zero(equality)};
    }
  }
  return std::nullopt;
}

Expr take_step(const Reduce& node, const Expr& equality, const Step& step) {
  const Substitution substitution = {{step.variable, step.value}};
  // The range tests come first: a condition that reads data may rely on them.
  std::vector<Expr> conditions = {test(step.remainder.substitute(substitution)),
                                  test(Condition::non_negative(step.value)),
                                  test(Condition::less(step.value, step.variable.size()))};
  for (const Expr& condition : conjuncts(node.condition)) {
    if (condition != equality) conditions.push_back(substitute(condition, substitution));
  }
  std::vector<Variable> variables = node.variables;
  variables.insert_range(variables.erase(std::ranges::find(variables, step.variable)), step.fresh);
  return reduce(node.reducer, std::move(variables), conjunction(conditions), substitute(node.term, substitution),
                node.position.substitute(substitution));
}

/// The reduction after one step, if it has an equality that allows one.
std::optional<Expr> advance(const Reduce& node) {
  for (const auto solver : {solve_congruence, split_variable, eliminate_variable, narrow_variable}) {
    for (const Expr& condition : conjuncts(node.condition)) {
      const auto* comparison = condition.as<Test>();
      if (comparison == nullptr || !comparison->condition.is_equality()) continue;
      const auto stepped = checked::attempt([&]() -> std::optional<Expr> {
        const std::optional<Step> step = solver(comparison->condition.index(), node.variables);
        return step ? std::optional(take_step(node, condition, *step)) : std::nullopt;
      });
      if (stepped && *stepped) return *stepped;
    }
  }
  return std::nullopt;
}

Expr solve(const Expr& expr) {
  const auto* node = expr.as<Reduce>();
  const std::optional<Expr> next = node != nullptr ? advance(*node) : std::nullopt;
  return next ? solve(*next) : expr;
}

}  // namespace

Program solve_constraints(const Program& program) {
  Program solved = program;
  for (Tensor& tensor : solved.tensors) {
    if (tensor.definition) tensor.definition->value = rewrite(tensor.definition->value, solve);
  }
  return solved;
}

}  // namespace kiln::passes
