#include "templates/contraction/gemm.h"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <numeric>

#include "templates/contraction/operand.h"
#include "templates/contraction/variables.h"
#include "templates/emitter.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;

constexpr int64_t kFarthest = std::numeric_limits<int64_t>::max();

/// The group's only reduction, if that is a sum of products of reals with one result for each point of the domain.
std::optional<Expr> sum_of_products(const ir::Group& group) {
  const std::vector<Expr> reductions = ir::find_all<ir::Reduce>(values_of(group));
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

/// Tensor cores take 16-bit factors as they are, if both have one type. Either of those types holds any byte exactly.
std::pair<Expr, Expr> narrowed(const Expr& left, const Expr& right) {
  for (const DType type : {DType::f16, DType::bf16}) {
    const auto is_narrow = [&](const Expr& factor) { return before_cast(factor).type() == type; };
    const auto fits = [&](const Expr& factor) { return is_narrow(factor) || size_of(before_cast(factor).type()) == 1; };
    if (left.type() == DType::f32 && (is_narrow(left) || is_narrow(right)) && fits(left) && fits(right))
      return {ir::cast(type, before_cast(left)), ir::cast(type, before_cast(right))};
  }
  return {left, right};
}

std::vector<Axis> sort_axes(const Problem& problem, const ir::Substitution& domain, const std::vector<Variable>& summed,
                            const Expr& left, const Expr& right) {
  const ir::Store& store = problem.group.stores.front();
  const Index output =
      typical(position(problem.program.tensors[store.tensor].type, store.subscripts)).substitute(domain);
  const auto is_summed = [&](const Variable& variable) { return std::ranges::contains(summed, variable); };
  std::vector<Axis> axes;
  for (const auto& [original, index] : domain) {
    for (const Variable& variable : index.variables()) {
      if (is_summed(variable)) continue;
      const Role role = !left.uses(variable) ? Role::column : right.uses(variable) ? Role::batch : Role::row;
      axes.push_back({variable, role, false, std::abs(output.coefficient(variable).value_or(0))});
    }
  }
  for (const Variable& variable : summed) {
    if (variable.extent() > 1) axes.push_back({variable, Role::depth});
  }
  return axes;
}

/// A stride phase that lacks some taps would multiply zeros as a column. As a batch it skips them, which is better
/// wherever the other columns are enough.
void part_uneven_phases(std::vector<Axis>& axes, const Expr& condition) {
  constexpr int64_t kEnoughColumns = 64;
  constexpr int64_t kMostPhases = 3;
  const auto is_uneven = [&](const Axis& phase) {
    return phase.role == Role::column && phase.extent() <= kMostPhases &&
           std::ranges::any_of(ir::conjuncts(condition), [&](const Expr& part) { return part.uses(phase.variable); });
  };
  int64_t columns = 1;
  for (const Axis& axis : axes) columns *= axis.role == Role::column && !is_uneven(axis) ? axis.extent() : 1;
  for (Axis& axis : axes) axis.role = columns >= kEnoughColumns && is_uneven(axis) ? Role::batch : axis.role;
}

/// The widest vector at whose multiples all the lines of the output start.
int output_alignment(const Problem& problem) {
  const ir::SizedType& type = problem.program.tensors[problem.group.stores.front().tensor].type;
  int64_t alignment = kAlignment;
  for (std::size_t d = 0; d < type.shape.size(); ++d)
    alignment = type.shape[d] > 1 && type.strides[d] != 1 ? std::gcd(alignment, type.strides[d]) : alignment;
  return static_cast<int>(alignment);
}

std::vector<Spread> mark_spreads(std::vector<Axis>& axes, const std::vector<Window>& windows) {
  const auto axis_of = [&](const Variable& variable) {
    return static_cast<AxisId>(std::ranges::find(axes, variable, &Axis::variable) - axes.begin());
  };
  std::vector<Spread> spreads;
  for (const Window& window : windows) {
    const auto [row, tap, step] = spreads.emplace_back(axis_of(window.position), axis_of(window.tap), window.step);
    axes[row].halo = window.halo();
    axes[row].first_result = window.first();
    axes[tap] = {.variable = window.tap, .role = Role::column, .output_stride = kFarthest, .is_tap = true};
  }
  return spreads;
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

Operand trimmed(Operand operand, const std::vector<Gate>& gates, const std::vector<Axis>& axes) {
  for (const Gate& gate : gates) {
    for (Dimension& dimension : operand.dimensions) {
      Index part;
      for (const auto& member : dimension.members)
        part = part + (std::ranges::contains(gate.axes, member.axis) ? member.part : 0);
      std::vector<int64_t> used;
      for (const std::vector<int64_t>& values : gate.open) {
        ir::Substitution point;
        for (std::size_t i = 0; i < values.size(); ++i) point.emplace_back(axes[gate.axes[i]].variable, values[i]);
        used.push_back(part.substitute(point).constant());
      }
      dimension.trim.low += std::ranges::min(used) - part.range().low;
      dimension.trim.high += part.range().high - std::ranges::max(used);
    }
  }
  return operand;
}

}  // namespace

std::vector<AxisId> Gemm::axes_of(Role role) const {
  std::vector<AxisId> found;
  for (AxisId id = 0; id < std::ssize(axes); ++id) {
    if (axes[id].role == role) found.push_back(id);
  }
  return found;
}

Index tiles_inside(const Emitter& emitter, const Gemm& gemm, AxisId axis, int64_t tile) {
  const int64_t all = gemm.axes[axis].count(tile);
  for (const auto& [variable, index] : gemm.domain) {
    const int64_t step = index.coefficient(gemm.axes[axis].variable).value_or(0) * gemm.axes[axis].advance(tile);
    const Index end = emitter.values_inside(variable);
    if (step > 0 && !end.as_constant()) return min(max(divide_up(end - index.range().low, step), 1), all);
  }
  return all;
}

std::vector<Expr> epilogue_nodes(const ir::Group& group, const Gemm& gemm) {
  return ir::post_order(values_of(group), [&](const Expr& node) { return node != gemm.sum; });
}

std::optional<Gemm> as_gemm(const Problem& problem, Form form) {
  const std::optional<Expr> sum = sum_of_products(problem.group);
  if (!sum) return std::nullopt;
  const Expr terms = slide_window_off(problem.program, *sum, form.swap ? 0 : 1);
  std::optional<SplitDomain> split = split_domain(problem.group.domain, terms, form);
  if (!split) return std::nullopt;
  ir::Substitution& domain = split->domain;
  const std::vector<Window> windows = spread_taps(domain, terms, form.swap ? 1 : 0, form.spread);
  if (std::ssize(windows) < form.spread) return std::nullopt;

  const ir::Reduce& reduce = *terms.as<ir::Reduce>();
  const std::vector<Expr>& factors = reduce.term.as<ir::Apply>()->operands;
  auto [first, second] = narrowed(ir::substitute(factors[0], domain), ir::substitute(factors[1], domain));
  Factor left{form.swap ? second : first};
  Factor right{form.swap ? first : second};
  std::vector<Variable> summed = reduce.variables;
  Expr condition = ir::substitute(reduce.condition, domain);
  if (split->merged) {
    // The left operand is read for each of the merged groups, and the right one keeps the terms of its own.
    summed.emplace_back(split->merged->name(), form.merge);
    left.value = ir::substitute(left.value, {{*split->merged, summed.back()}});
    condition = ir::conjunction({condition, ir::test(Condition::zero(Index(*split->merged) - summed.back()))});
  }
  std::vector<Axis> axes = sort_axes(problem, domain, summed, left.value, right.value);
  if (!form.fold && windows.empty() && !split->merged) part_uneven_phases(axes, condition);
  std::vector<Spread> spreads = mark_spreads(axes, windows);
  if (!share_out(condition, axes, left, right)) return std::nullopt;

  Operand windowed = left_operand(problem.program, left, axes);
  const std::vector<Gate> gates = find_gates(axes, right.conditions);
  Gemm gemm{.form = form,
            .sum = *sum,
            .terms = terms,
            .type = first.type(),
            .axes = axes,
            .domain = std::move(domain),
            .left = windowed,
            .right = right_operand(problem.program, right, axes),
            .gates = gates,
            .trimmed_left = trimmed(windowed, gates, axes),
            .spreads = std::move(spreads),
            .conditional = !ir::conjuncts(condition).empty(),
            .output_alignment = output_alignment(problem)};
  const std::vector<Expr> epilogue = epilogue_nodes(problem.group, gemm);
  gemm.epilogue_cost = instructions(epilogue);
  std::ranges::copy_if(epilogue, back_inserter(gemm.inputs_of_each_result), [&](const Expr& node) {
    return node.as<ir::Access>() && node.free_variables() == sum->free_variables();
  });
  return gemm;
}

}  // namespace kiln::templates::contraction
