#include "templates/interior.h"

#include <algorithm>

namespace kiln::templates {

using ir::Condition;
using ir::Index;

namespace {

/// An inequality at its worst (`low`) or best (`high`) over some variables, in terms of the others.
Condition at_extreme(const Condition& condition, std::span<const ir::Variable> variables, int64_t ir::Interval::* end) {
  std::vector<ir::Term> varying;
  for (const ir::Term& term : condition.index().terms()) {
    if (std::ranges::any_of(variables, [&](const ir::Variable& one) { return term.atom.uses(one); }))
      varying.push_back(term);
  }
  const Index part = Index::sum(std::move(varying));
  return Condition::non_negative(condition.index() - part + part.range().*end);
}

std::vector<ir::Variable> cell_variables(const ir::Layout& layout) {
  std::vector<ir::Variable> variables = layout.registers;
  variables.push_back(layout.lane);
  return variables;
}

}  // namespace

kir::Value may_hold(Emitter& emitter, const ir::Layout& layout, std::span<const Condition> tests) {
  const auto is_placed = [&](const ir::Variable& variable) {
    return std::ranges::contains(layout.coordinates, variable, &ir::Substitution::value_type::first);
  };
  kir::Value possible = emitter.boolean(true);
  for (const Condition& test : tests) {
    if (test.is_equality() || std::ranges::contains(layout.known, test) ||
        !std::ranges::all_of(test.index().variables(), is_placed))
      continue;
    const Condition best = at_extreme(test.substitute(layout.coordinates), cell_variables(layout), &ir::Interval::high);
    possible = emitter.apply(ir::Operator::bit_and, {possible, emitter.test(best)});
  }
  return possible;
}

kir::Value may_exist(Emitter& emitter, const ir::Layout& layout) {
  kir::Value possible = emitter.boolean(true);
  for (const Condition& bound : layout.bounds) {
    if (uniform_part(bound.index()) == 0) continue;
    const Condition best = at_extreme(bound, cell_variables(layout), &ir::Interval::high);
    possible = emitter.apply(ir::Operator::bit_and, {possible, emitter.test(best)});
  }
  return possible;
}

kir::Values split_interior(Emitter& emitter, const ir::Layout& layout, std::span<const Condition> tests,
                           std::span<const ir::Variable> open, const LayoutBody& body) {
  if (emitter.target().is_simt()) return body(layout);
  std::vector<ir::Variable> within_cell = cell_variables(layout);
  within_cell.append_range(open);

  // Adds the condition at the cell's worst point to those of the interior, unless no cell meets it.
  std::vector<Condition> conditions;
  const auto require = [&](const Condition& condition) {
    const Condition worst = at_extreme(condition, within_cell, &ir::Interval::low);
    if (condition.is_equality() || worst.decide() == false) return false;
    if (!worst.decide()) conditions.push_back(worst);
    return true;
  };
  ir::Layout interior = layout;
  std::erase_if(interior.bounds, require);
  for (const Condition& test : tests) {
    if (require(test.substitute(layout.coordinates))) interior.known.push_back(test);
  }

  kir::Value inside = emitter.boolean(true);
  for (const Condition& condition : conditions)
    inside = emitter.apply(ir::Operator::bit_and, {inside, emitter.test(condition)});
  return emitter.branch(inside, [&] { return body(interior); }, [&] { return body(layout); });
}

}  // namespace kiln::templates
