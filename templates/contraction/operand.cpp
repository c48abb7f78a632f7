#include "templates/contraction/operand.h"

#include <algorithm>
#include <cstdlib>
#include <limits>

#include "ir/facts.h"
#include "templates/emitter.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;

/// A variable for `position` whose range no tile leaves, so that no test of it is simplified away wrongly. Tiles and
/// splits overshoot an axis by less than four times its extent, and vectors by less than 16 elements.
Variable stand_in(const std::string& name, const Index& position) {
  const ir::Interval range = position.range();
  const int64_t margin = 4 * (range.high - range.low) + 64;
  return {name, ir::Interval{range.low - margin, range.high + margin}};
}

/// Of all that a factor reads, the element that decides the order in which to read it.
std::optional<Expr> main_access(const Expr& value) {
  std::optional<Expr> best;
  for (const Expr& node : ir::find_all<ir::Access>({&value, 1})) {
    if (!best || node.free_variables().size() > best->free_variables().size()) best = node;
  }
  return best;
}

/// The subscript without its constant, scaled so that one variable, the pivot, moves it by 1.
std::optional<std::pair<Variable, Index>> pivot_of(const Index& subscript) {
  std::optional<std::pair<Variable, Index>> best;
  int64_t best_coefficient = 0;
  for (const Variable& variable : subscript.variables()) {
    const int64_t coefficient = subscript.coefficient(variable).value_or(0);
    const auto divides = [&](const ir::Term& term) { return term.coefficient % coefficient == 0; };
    if (coefficient == 0 || !std::ranges::all_of(subscript.terms(), divides)) continue;
    if (best && coefficient <= best_coefficient) continue;
    std::vector<ir::Term> terms(subscript.terms().begin(), subscript.terms().end());
    for (ir::Term& term : terms) term.coefficient /= coefficient;
    best = {variable, Index::sum(std::move(terms))};
    best_coefficient = coefficient;
  }
  return best;
}

/// Whether each term of `position` follows a single axis, and no run-time size.
bool is_separable(const Index& position, const std::vector<Axis>& axes) {
  return uniforms_of(position).empty() && std::ranges::all_of(position.terms(), [&](const ir::Term& term) {
           const std::vector<Variable> used = Index::sum({term}).variables();
           return used.size() == 1 && std::ranges::count(axes, used.front(), &Axis::variable) == 1;
         });
}

/// The part of a subscript where its variables meet: `o + r` in `clamp(o + r, 0, 9)` or in `(o + r) // 2`.
Index core_of(const Index& subscript) {
  if (subscript.terms().size() != 1 || subscript.terms().front().atom.kind() == ir::Atom::Kind::variable)
    return subscript;
  const ir::Atom& atom = subscript.terms().front().atom;
  return core_of(atom.left().variables().empty() ? atom.right() : atom.left());
}

/// Makes a window of `subscript` if the factor depends on the subscript's axes through it alone.
std::optional<Dimension> take_window(Factor& factor, const Index& subscript, const std::vector<Axis>& axes) {
  const std::vector<Variable> members = subscript.variables();
  const auto pivot = members.size() > 1 && is_separable(subscript, axes) ? pivot_of(subscript) : std::nullopt;
  if (!pivot) return std::nullopt;
  const auto& [variable, position] = *pivot;
  const Variable window = stand_in(variable.name(), position);
  Factor changed = factor.substitute({{variable, window - (position - variable)}});
  if (std::ranges::any_of(members, [&](const Variable& member) { return changed.uses(member); })) return std::nullopt;
  factor = std::move(changed);
  return Dimension{.variable = window, .position = position};
}

/// The terms of `position` that follow `axis`.
Index part_along(const Index& position, const Variable& axis) {
  std::vector<ir::Term> terms;
  std::ranges::copy_if(position.terms(), back_inserter(terms), [&](const auto& term) { return term.atom.uses(axis); });
  return Index::sum(std::move(terms));
}

std::vector<Dimension::Member> members_of(const Index& position, const std::vector<Axis>& axes) {
  std::vector<Dimension::Member> members;
  for (AxisId id = 0; id < std::ssize(axes); ++id) {
    if (!position.uses(axes[id].variable)) continue;
    const Variable& axis = axes[id].variable;
    members.push_back({id, axis.extent(), axes[id].halo, part_along(position, axis), position.coefficient(axis)});
  }
  return members;
}

void require(std::vector<Condition>& conditions, const Condition& condition) {
  if (condition.decide() != true && !std::ranges::contains(conditions, condition)) conditions.push_back(condition);
}

void require_within(std::vector<Condition>& conditions, const Index& index, ir::Interval range) {
  require(conditions, Condition::non_negative(index - range.low));
  require(conditions, Condition::non_negative(range.high - index));
}

/// Adds the conditions under which the operand may be read.
void guard(Operand& operand, const ir::Program& program) {
  // The proof that an access is in range may rest on a condition that the other operand took, or on the extent of an
  // axis that a tile overshoots.
  if (const auto* access = operand.value.as<ir::Access>()) {
    for (const Condition& inside : bounds(program.tensors[access->tensor].type, access->subscripts)) {
      require(operand.conditions, inside);
    }
    return;
  }
  // The evaluator reads 0 outside a tensor, of which a producer such as `1 / x` would make infinities.
  ir::Facts facts;
  for (const Condition& condition : operand.conditions) facts.assume(condition);
  for (const Dimension& dimension : operand.dimensions) {
    const ir::Interval range = dimension.position.range();
    if (!range.contains(facts.range(dimension.variable))) require_within(operand.conditions, dimension.variable, range);
  }
}

/// Finds the widest vectors in which the operand's first dimension can be read. `address` counts from an aligned one.
void find_vector(Operand& operand, const Index& address) {
  if (operand.dimensions.empty() || operand.dimensions.front().stride != 1) return;
  const Variable& along = operand.dimensions.front().variable;
  // Elements that repeat, as packed or upsampled ones do, pass through registers. There they may have any lanes.
  const bool repeats = !address.coefficient(along) &&
                       (!operand.value.as<ir::Access>() || size_of(operand.value.type()) < 4) &&
                       (address.substitute({{along, along + Index(kAlignment)}}) - address).as_constant();
  for (int width = kAlignment / size_of(operand.value.type()); width > 1; width /= 2) {
    for (int misalignment = 0; misalignment < width; ++misalignment) {
      if (!repeats && (address.coefficient(along) != 1 || (address - along) % width != misalignment)) continue;
      const Index start = Index(Variable("vector", along.range())) * width - misalignment;
      const auto is_uniform = [&](const Condition& condition) {
        return condition.substitute({{along, start}}) == condition.substitute({{along, start + (width - 1)}});
      };
      if (!std::ranges::all_of(operand.conditions, is_uniform)) continue;
      operand.vector = width;
      operand.misalignment = misalignment;
      operand.repeats = repeats;
      return;
    }
  }
}

/// Lets an operand be copied although its lines are not aligned, unless it has padding at their ends.
void skew_lines(Operand& operand, const ir::Program& program) {
  const auto* access = operand.value.as<ir::Access>();
  if (access == nullptr || operand.dimensions.empty() || size_of(operand.value.type()) * operand.vector >= 4) return;
  const ir::SizedType& type = program.tensors[access->tensor].type;
  const Index address = position(type, access->subscripts);
  const Dimension& first = operand.dimensions.front();
  const int vector = kAlignment / size_of(type.dtype);
  const auto is_even = [&](const Dimension& one) {
    return address.coefficient(one.variable) == one.stride && one.stride > 0;
  };
  const auto pads = [&](const Condition& condition) {
    return condition.index().uses(first.variable) &&
           condition.substitute({{first.variable, first.position}}).decide() != true;
  };
  if (type.is_dynamic() || type.offset != 0 || type.lowest() != 0 || (type.highest() + 1) % vector != 0 ||
      first.stride != 1 || first.position.range().high < 3 * vector / 2 ||
      !std::ranges::all_of(operand.dimensions, is_even) || std::ranges::any_of(operand.conditions, pads))
    return;
  std::erase_if(operand.conditions, [&](const Condition& one) { return one.index().uses(first.variable); });
  require_within(operand.conditions, address, {0, type.highest()});
  operand.vector = vector;
  operand.skewed_address = address;
}

/// The values of each dimension that meet the conditions, if every condition is a bound on one.
std::optional<std::vector<ir::Interval>> ranges_of(const Operand& operand) {
  std::vector<ir::Interval> ranges;
  for (const Dimension& dimension : operand.dimensions) ranges.push_back(dimension.variable.range());
  for (const Condition& condition : operand.conditions) {
    const Index& slack = condition.index();
    const auto bounds = [&](const Dimension& one) {
      return std::abs(slack.coefficient(one.variable).value_or(0)) == 1;
    };
    const auto dimension = std::ranges::find_if(operand.dimensions, bounds);
    if (condition.is_equality() || slack.terms().size() != 1 || dimension == operand.dimensions.end()) return {};
    auto& [low, high] = ranges[dimension - operand.dimensions.begin()];
    if (slack.terms().front().coefficient > 0) low = std::max(low, -slack.constant());
    if (slack.terms().front().coefficient < 0) high = std::min(high, slack.constant());
  }
  return ranges;
}

std::optional<Array> array_of(const Operand& operand, const ir::Program& program) {
  const auto* access = operand.value.as<ir::Access>();
  const int aligned = kAlignment / size_of(operand.value.type());
  const std::optional<std::vector<ir::Interval>> ranges = ranges_of(operand);
  if (access == nullptr || operand.vector != aligned || !ranges) return {};
  const ir::SizedType& type = program.tensors[access->tensor].type;
  Index start = position(type, access->subscripts);
  for (std::size_t i = 0; const Dimension& dimension : operand.dimensions) {
    const ir::Interval range = (*ranges)[i];
    const bool steps_evenly = start.coefficient(dimension.variable) == dimension.stride && dimension.stride > 0;
    if (!steps_evenly || (i++ > 0 && dimension.stride % aligned != 0) || range.empty()) return {};
    if (dimension.variable.extent() > std::numeric_limits<int32_t>::max()) return {};
    start = start.substitute({{dimension.variable, range.low}});
  }
  if (type.is_dynamic() || !start.as_constant() || (start.constant() + type.offset) % aligned != 0) return {};
  return Array{*ranges, start.constant()};
}

/// Orders the dimensions as they lie in memory. Those that only conditions use come last.
void order_dimensions(std::vector<Dimension>& dimensions, const Index& address) {
  for (Dimension& dimension : dimensions) {
    const Variable& along = dimension.variable;
    const auto distance = [&](int steps) {
      return (address.substitute({{along, steps}}) - address.substitute({{along, 0}})).constant();
    };
    // Several steps may share an element, as packed weights do.
    dimension.stride = distance(1) != 0 ? distance(1) : ceil_div(std::abs(distance(kAlignment)), kAlignment);
  }
  std::ranges::sort(dimensions, {}, [](const Dimension& dimension) {
    return dimension.stride == 0 ? std::numeric_limits<int64_t>::max() : std::abs(dimension.stride);
  });
}

/// Completes an operand whose factor is in terms of `dimensions` already.
Operand make_operand(const ir::Program& program, Factor factor, std::vector<Dimension> dimensions,
                     const std::vector<Axis>& axes) {
  Index address;
  if (const std::optional<Expr> main = main_access(factor.value)) {
    const ir::Access& access = *main->as<ir::Access>();
    const ir::SizedType& type = program.tensors[access.tensor].type;
    address = position(type, access.subscripts) + type.offset;
  }
  for (Dimension& dimension : dimensions) dimension.members = members_of(dimension.position, axes);
  order_dimensions(dimensions, typical(address));
  Operand operand{.value = factor.value, .dimensions = std::move(dimensions)};
  for (const Condition& condition : factor.conditions) require(operand.conditions, condition);
  operand.cost = instructions(ir::post_order({&factor.value, 1}));
  guard(operand, program);
  find_vector(operand, address);
  operand.array = array_of(operand, program);
  return operand;
}

Dimension take_axis(Factor& factor, const Variable& axis) {
  const Variable variable = stand_in(axis.name(), axis);
  factor = factor.substitute({{axis, variable}});
  return {.variable = variable, .position = axis};
}

}  // namespace

bool Factor::uses(const Variable& variable) const {
  return value.uses(variable) ||
         std::ranges::any_of(conditions, [&](const Condition& condition) { return condition.index().uses(variable); });
}

Factor Factor::substitute(const ir::Substitution& substitution) const {
  Factor result{.value = ir::substitute(value, substitution)};
  for (const Condition& condition : conditions) result.conditions.push_back(condition.substitute(substitution));
  return result;
}

ir::Interval Dimension::Member::span(int64_t tile) const {
  if (tile == extent) return part.range();
  const int64_t last = step.value_or(0) * (tile - 1);
  return {std::min<int64_t>(last, 0), std::max<int64_t>(last, 0)};
}

int64_t Operand::stride(AxisId axis) const {
  for (const Dimension& dimension : dimensions) {
    const auto member = std::ranges::find(dimension.members, axis, &Dimension::Member::axis);
    if (member != dimension.members.end()) return std::abs(member->step.value_or(1) * dimension.stride);
  }
  return 0;
}

int instructions(std::span<const Expr> nodes) {
  int total = 0;
  for (const Expr& node : nodes) total += node.as<ir::Apply>() ? info(node.as<ir::Apply>()->op).cost : 0;
  return total;
}

Expr guarded_value(const Operand& operand) {
  std::vector<Expr> tests;
  for (const Condition& condition : operand.conditions) tests.push_back(ir::test(condition));
  const Expr zero = ir::constant(operand.value.type(), 0.0);
  return ir::apply(ir::Operator::select, {ir::conjunction(tests), operand.value, zero});
}

Operand left_operand(const ir::Program& program, const Factor& factor, std::vector<Axis>& axes) {
  Factor changed = factor;
  std::vector<Dimension> dimensions;
  if (const std::optional<Expr> main = main_access(factor.value)) {
    for (const Index& subscript : main->as<ir::Access>()->subscripts) {
      if (auto window = take_window(changed, core_of(subscript - uniform_part(subscript)), axes))
        dimensions.push_back(std::move(*window));
    }
  }
  for (Axis& axis : axes) {
    axis.indivisible = std::ranges::any_of(dimensions, [&](const Dimension& dimension) {
      return !dimension.position.coefficient(axis.variable).has_value();
    });
    if (changed.uses(axis.variable)) dimensions.push_back(take_axis(changed, axis.variable));
  }
  Operand operand = make_operand(program, std::move(changed), std::move(dimensions), axes);
  skew_lines(operand, program);
  return operand;
}

Operand right_operand(const ir::Program& program, Factor factor, const std::vector<Axis>& axes) {
  std::vector<Dimension> dimensions;
  for (const Axis& axis : axes) {
    if (axis.role == Role::row) continue;
    dimensions.push_back(take_axis(factor, axis.variable));
    if (axis.role == Role::depth) require_within(factor.conditions, dimensions.back().variable, axis.variable.range());
  }
  return make_operand(program, std::move(factor), std::move(dimensions), axes);
}

}  // namespace kiln::templates::contraction
