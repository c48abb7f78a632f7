#include "compiler/passes/edges.h"

#include <algorithm>
#include <cstdlib>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// A line's elements may be this far apart, as a pixel's channels put them.
constexpr int64_t kWidestPixel = 4;

struct Clamp {
  Index inner;
  std::optional<Index> low;
  std::optional<Index> high;
};

/// Peels a `min` and a `max` with fixed bounds off a subscript.
Clamp as_clamp(const Index& subscript) {
  Clamp clamp{subscript};
  while (clamp.inner.terms().size() == 1 && clamp.inner.terms().front().coefficient == 1) {
    const Atom atom = clamp.inner.terms().front().atom;
    if (atom.kind() != Atom::Kind::minimum && atom.kind() != Atom::Kind::maximum) break;
    std::optional<Index>& bound = atom.kind() == Atom::Kind::minimum ? clamp.high : clamp.low;
    const bool is_left_fixed = atom.left().variables().empty();
    if (bound || (!is_left_fixed && !atom.right().variables().empty())) break;
    bound = (is_left_fixed ? atom.left() : atom.right()) + clamp.inner.constant();
    clamp.inner = (is_left_fixed ? atom.right() : atom.left()) + clamp.inner.constant();
  }
  return clamp;
}

/// Whether it clamps a window that slides along the domain, and whose taps are not read from data.
bool slides(const Clamp& clamp, const std::vector<Variable>& domain, const std::vector<Variable>& from_data) {
  const auto moves = [&](const Variable& variable) { return clamp.inner.coefficient(variable).value_or(0) != 0; };
  const auto is_used = [&](const Variable& variable) { return clamp.inner.uses(variable); };
  const bool is_ordered = !clamp.low || !clamp.high || (*clamp.high - *clamp.low).range().low >= 0;
  return (clamp.low || clamp.high) && is_ordered && std::ranges::any_of(domain, moves) &&
         std::ranges::none_of(from_data, is_used);
}

Expr with_edges(const Expr& read, std::size_t dimension, const Clamp& clamp) {
  const auto at = [&](const Index& place) {
    std::vector<Index> subscripts = subscripts_of(read);
    subscripts[dimension] = place;
    return access(source_of(read), read.type(), std::move(subscripts));
  };
  Expr value = at(clamp.inner);
  if (clamp.high)
    value =
        ir::apply(Operator::select, {test(Condition::non_negative(*clamp.high - clamp.inner)), value, at(*clamp.high)});
  if (clamp.low)
    value =
        ir::apply(Operator::select, {test(Condition::non_negative(clamp.inner - *clamp.low)), value, at(*clamp.low)});
  return value;
}

}  // namespace

void select_edges(FusedProgram& fused) {
  for (Group& group : fused.groups) {
    std::vector<Variable> from_data;
    for (const Expr& node : find_all<Bind>(values_of(group))) from_data.push_back(node.as<Bind>()->variable);
    const auto change = [&](const Expr& node) {
      // The operands of a product, which do not use the whole domain, are best left as plain reads.
      if (node.as<Access>() == nullptr || !uses_all(node, group.domain)) return node;
      const SizedType& type = fused.program.tensors[source_of(node)].type;
      for (std::size_t d = 0; d < type.shape.size(); ++d) {
        const Clamp clamp = as_clamp(subscripts_of(node)[d]);
        if (std::abs(type.strides[d]) <= kWidestPixel && slides(clamp, group.domain, from_data))
          return with_edges(node, d, clamp);
      }
      return node;
    };
    for (Store& store : group.stores) store.value = rewrite(store.value, change);
  }
}

}  // namespace kiln::passes
