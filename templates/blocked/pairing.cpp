#include "templates/blocked/pairing.h"

#include <algorithm>
#include <unordered_map>

namespace kiln::templates::blocked {
namespace {

using contraction::Gemm;
using contraction::Role;
using ir::Expr;
using kir::Value;

/// A test of a stride phase says whether the filter has a tap. A row cannot skip it, as a column or a batch can.
bool tests_phases_of_rows(const Gemm& gemm) {
  const auto concerns_rows = [&](const ir::Term& term) {
    const ir::Index phase = ir::Index::sum({term}).substitute(gemm.domain);
    return term.atom.kind() == ir::Atom::Kind::remainder && std::ranges::any_of(gemm.axes, [&](const auto& axis) {
             return axis.role == Role::row && phase.uses(axis.variable);
           });
  };
  return std::ranges::any_of(ir::conjuncts(gemm.sum.as<ir::Reduce>()->condition), [&](const Expr& part) {
    const auto* test = part.as<ir::Test>();
    return test == nullptr || std::ranges::any_of(test->condition.index().terms(), concerns_rows);
  });
}

/// Whether an operand is 0 for terms that do not exist, by a condition on an axis in this `role`, as `k <= i`
/// is. Unless that is the edge of a tensor, a NaN in the other operand must not meet those zeros.
bool masks_terms(const ir::Program& program, const Gemm& gemm, const contraction::Operand& operand, Role role) {
  std::vector<ir::Condition> edges;
  for (const Expr& read : ir::find_all<ir::Access>({&operand.value, 1})) {
    const ir::Access& access = *read.as<ir::Access>();
    edges.append_range(bounds(program.tensors[access.tensor].type, access.subscripts));
  }
  return std::ranges::any_of(operand.conditions, [&](const ir::Condition& condition) {
    const auto follows_role = [&](const contraction::Dimension& dimension) {
      return condition.index().uses(dimension.variable) && dimension.members.size() == 1 &&
             gemm.axes[dimension.members.front().axis].role == role;
    };
    return std::ranges::any_of(operand.dimensions, follows_role) && !std::ranges::contains(edges, condition);
  });
}

/// `term` is arithmetic on the elements in `known`, and on constants.
Value compute(kir::Builder& builder, const Expr& term, std::unordered_map<Expr, Value> known) {
  for (const Expr& node : ir::post_order({&term, 1})) {
    if (const auto* constant = node.as<ir::Constant>()) known[node] = builder.constant(node.type(), constant->value);
    const auto* apply = node.as<ir::Apply>();
    if (apply == nullptr) continue;
    kir::Values operands;
    for (const Expr& operand : apply->operands) operands.push_back(known.at(operand));
    const bool converts = apply->op == ir::Operator::cast || apply->op == ir::Operator::convert;
    known[node] = converts ? builder.cast(node.type(), operands[0], apply->op) : builder.apply(apply->op, operands);
  }
  return known.at(term);
}

/// A sum whose terms are arithmetic on two elements has the axes that the sum of their products would have.
std::optional<Pairing> as_general_pairing(const Problem& problem, bool swap) {
  std::vector<Expr> roots;
  for (const ir::Store& store : problem.group.stores) roots.push_back(store.value);
  const std::vector<Expr> sums = ir::find_all<ir::Reduce>(roots);
  if (sums.size() != 1) return std::nullopt;
  const ir::Reduce& reduce = *sums[0].as<ir::Reduce>();
  std::vector<Expr> leaves = ir::post_order({&reduce.term, 1});
  std::erase_if(leaves, [](const Expr& node) { return node.as<ir::Apply>() || node.as<ir::Constant>(); });
  const DType type = reduce.term.type();
  const auto is_element = [&](const Expr& leaf) {
    return leaf.as<ir::Access>() && is_real(leaf.type()) && size_of(leaf.type()) <= size_of(type);
  };
  if (leaves.size() != 2 || !std::ranges::all_of(leaves, is_element) || !ir::conjuncts(reduce.condition).empty())
    return std::nullopt;

  const Expr product = ir::apply(ir::Operator::multiply, {ir::cast(type, leaves[0]), ir::cast(type, leaves[1])});
  const Expr stand_in = ir::reduce(reduce.reducer, reduce.variables, reduce.condition, product);
  ir::Group group = problem.group;
  for (ir::Store& store : group.stores)
    store.value = ir::rewrite(store.value, [&](const Expr& node) { return node == sums[0] ? stand_in : node; });
  std::optional<Gemm> gemm = contraction::as_gemm({problem.program, group, problem.target}, {.swap = swap});
  if (!gemm) return std::nullopt;
  gemm->sum = sums[0];
  if (swap) std::swap(leaves[0], leaves[1]);
  return Pairing{std::move(*gemm), [term = reduce.term, leaves](kir::Builder& builder, Value left, Value right) {
                   return compute(builder, term,
                                  {{leaves[0], builder.cast(leaves[0].type(), left)},
                                   {leaves[1], builder.cast(leaves[1].type(), right)}});
                 }};
}

}  // namespace

std::optional<Pairing> as_pairing(const Problem& problem, bool swap) {
  std::optional<Gemm> gemm = contraction::as_gemm(problem, {.swap = swap});
  if (!gemm || gemm->axes_of(Role::column).empty()) return as_general_pairing(problem, swap);
  if (tests_phases_of_rows(*gemm) || masks_terms(problem.program, *gemm, gemm->left, Role::row) ||
      masks_terms(problem.program, *gemm, gemm->right, Role::column)) {
    return std::nullopt;
  }
  return Pairing{std::move(*gemm), [](kir::Builder& builder, Value left, Value right) {
                   return builder.apply(ir::Operator::multiply, {left, right});
                 }};
}

}  // namespace kiln::templates::blocked
