#include "templates/contraction/gemm.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <numeric>

#include "templates/contraction/operand.h"
#include "templates/emitter.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;

/// The group's only reduction, if that is a sum of products of reals with one result for each point of the domain.
std::optional<Expr> sum_of_products(const ir::Group& group) {
  std::vector<Expr> roots;
  for (const ir::Store& store : group.stores) roots.push_back(store.value);
  std::vector<Expr> reductions = ir::post_order(roots);
  std::erase_if(reductions, [](const Expr& node) { return !node.as<ir::Reduce>(); });
  if (reductions.size() != 1) return std::nullopt;
  const Expr& sum = reductions.front();
  const ir::Reduce& reduce = *sum.as<ir::Reduce>();
  const auto* product = reduce.term.as<ir::Apply>();
  if (reduce.reducer != ir::Reducer::sum || !is_real(sum.type())) return std::nullopt;
  if (!product || product->op != ir::Operator::multiply) return std::nullopt;
  std::vector<Variable> domain = group.domain;
  std::erase_if(domain, [](const Variable& variable) { return variable.extent() == 1; });
  std::ranges::sort(domain);
  return domain == sum.free_variables() ? std::optional(sum) : std::nullopt;
}

/// `variable + shift` is to be written as `period * quotient + phase`.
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

/// The divisions and remainders that stride phases and channel groups leave in a sum.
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

/// Writes the domain in variables under which those divisions and remainders fold away.
ir::Substitution split_domain(const ir::Group& group, const Expr& sum, bool fold) {
  Periods periods = periods_of(sum);
  ir::Substitution domain;
  for (const Variable& variable : group.domain) {
    const int64_t period = periods[variable].period;
    const int64_t shift = fold ? periods[variable].shift : 0;
    if (period == 1 || period > variable.extent()) {
      domain.emplace_back(variable, variable);
      continue;
    }
    const Variable quotient(variable.name(), ceil_div(variable.extent() + shift, period));
    const Variable phase(variable.name() + "_phase", period);
    domain.emplace_back(variable, Index(quotient) * period + phase - shift);
  }
  return domain;
}

/// Tensor cores take 16-bit factors as they are, if both have one type.
std::pair<Expr, Expr> narrowed(const Expr& left, const Expr& right) {
  const auto source = [](const Expr& value) {
    const auto* apply = value.as<ir::Apply>();
    return apply && apply->op == ir::Operator::cast ? apply->operands.front() : value;
  };
  const DType type = source(left).type();
  const bool narrow = left.type() == DType::f32 && is_real(type) && size_of(type) == 2 && source(right).type() == type;
  return narrow ? std::pair(source(left), source(right)) : std::pair(left, right);
}

std::vector<Axis> sort_axes(const Problem& problem, const ir::Substitution& domain, const ir::Reduce& sum,
                            const Expr& left, const Expr& right) {
  const ir::Store& store = problem.group.stores.front();
  const Index output = position(problem.program.tensors[store.tensor].type, store.subscripts).substitute(domain);
  std::vector<Axis> axes;
  for (const auto& [original, index] : domain) {
    for (const Variable& variable : index.variables()) {
      const Role role = !left.uses(variable) ? Role::column : right.uses(variable) ? Role::batch : Role::row;
      axes.push_back({variable, role, false, std::abs(output.coefficient(variable).value_or(0))});
    }
  }
  for (const Variable& variable : sum.variables) {
    if (variable.extent() > 1) axes.push_back({variable, Role::depth});
  }
  return axes;
}

/// Gives each part of the sum's condition to a factor. False if some part concerns both rows and columns.
bool share_out(const Expr& condition, const std::vector<Axis>& axes, Factor& left, Factor& right) {
  for (const Expr& part : ir::conjuncts(condition)) {
    const auto concerns = [&](Role role) {
      return std::ranges::any_of(axes, [&](const Axis& axis) { return axis.role == role && part.uses(axis.variable); });
    };
    if (concerns(Role::row) && concerns(Role::column)) return false;
    Factor& factor = concerns(Role::row) ? left : right;
    if (const auto* test = part.as<ir::Test>()) {
      factor.conditions.push_back(test->condition);
    } else {
      factor.value = ir::apply(ir::Operator::select, {part, factor.value, ir::constant(factor.value.type(), 0.0)});
    }
  }
  return true;
}

/// The combinations of `gate.axes` that no condition rules out.
void open_gate(Gate& gate, const std::vector<Axis>& axes, const std::vector<Condition>& conditions, int64_t size) {
  for (int64_t number = 0; number < size; ++number) {
    ir::Substitution point;
    std::vector<int64_t> values;
    for (int64_t rest = number; AxisId id : gate.axes) {
      values.push_back(rest % axes[id].extent());
      point.emplace_back(axes[id].variable, values.back());
      rest /= axes[id].extent();
    }
    const auto fails = [&](const Condition& condition) { return condition.substitute(point).decide() == false; };
    if (std::ranges::none_of(conditions, fails)) gate.open.push_back(std::move(values));
  }
}

std::vector<Gate> find_gates(const std::vector<Axis>& axes, const std::vector<Condition>& conditions) {
  constexpr int64_t kMostCombinations = 32;
  std::vector<Gate> gates;
  std::vector<bool> taken(axes.size());
  for (const Condition& condition : conditions) {
    Gate gate;
    int64_t size = 1;
    for (AxisId id = 0; id < std::ssize(axes) && size <= kMostCombinations; ++id) {
      if (!condition.index().uses(axes[id].variable)) continue;
      gate.axes.push_back(id);
      size *= taken[id] || axes[id].role == Role::column ? kMostCombinations + 1 : axes[id].extent();
    }
    if (size > kMostCombinations) continue;
    open_gate(gate, axes, conditions, size);
    if (gate.open.empty() || std::ssize(gate.open) == size) continue;
    for (AxisId id : gate.axes) taken[id] = true;
    gates.push_back(std::move(gate));
  }
  return gates;
}

}  // namespace

std::vector<AxisId> Gemm::axes_of(Role role) const {
  std::vector<AxisId> found;
  for (AxisId id = 0; id < std::ssize(axes); ++id) {
    if (axes[id].role == role) found.push_back(id);
  }
  return found;
}

int64_t Gemm::extent(Role role) const {
  int64_t product = 1;
  for (const Axis& axis : axes) product *= axis.role == role ? axis.extent() : 1;
  return product;
}

std::optional<Gemm> as_gemm(const Problem& problem, Form form) {
  const std::optional<Expr> sum = sum_of_products(problem.group);
  if (!sum) return std::nullopt;
  ir::Substitution domain = split_domain(problem.group, *sum, form.fold);
  const auto is_shifted = [](const auto& entry) { return entry.second.constant() != 0; };
  if (form.fold && std::ranges::none_of(domain, is_shifted)) return std::nullopt;

  const ir::Reduce& reduce = *sum->as<ir::Reduce>();
  const std::vector<Expr>& factors = reduce.term.as<ir::Apply>()->operands;
  auto [first, second] = narrowed(ir::substitute(factors[0], domain), ir::substitute(factors[1], domain));
  Factor left{form.swap ? second : first};
  Factor right{form.swap ? first : second};
  std::vector<Axis> axes = sort_axes(problem, domain, reduce, left.value, right.value);
  const Expr condition = ir::substitute(reduce.condition, domain);
  if (!share_out(condition, axes, left, right)) return std::nullopt;

  Operand windowed = left_operand(problem.program, left, axes);
  return Gemm{.form = form,
              .sum = *sum,
              .type = first.type(),
              .axes = axes,
              .domain = std::move(domain),
              .left = std::move(windowed),
              .right = right_operand(problem.program, right, axes),
              .gates = find_gates(axes, right.conditions),
              .conditional = !ir::conjuncts(condition).empty()};
}

}  // namespace kiln::templates::contraction
