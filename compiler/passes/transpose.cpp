#include "compiler/passes/transpose.h"

#include <algorithm>
#include <optional>

#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using ir::Expr;
using ir::Index;
using ir::Variable;

/// A contribution whose variables are being removed one by one.
class Transposer {
 public:
  explicit Transposer(const Contribution& contribution)
      : variables_(contribution.variables), read_(contribution.read), adjoint_(contribution.adjoint) {}

  ir::Adjoint at(const std::vector<Variable>& indices) && {
    while (split_a_variable()) {
    }
    for (std::size_t d = 0; d < indices.size(); ++d) solve_digits(access_of(read_).subscripts[d], indices[d]);
    for (std::size_t d = 0; d < indices.size(); ++d) {
      adjoint_.guards.push_back(ir::apply(ir::Operator::equal, {subscript(d), ir::index_value(indices[d])}));
    }
    // Only leading guards can go outside the sum: a later one may be in range only under those before it.
    const std::vector<Expr> guards = ir::conjuncts(ir::conjunction(adjoint_.guards));
    const auto inner = std::ranges::find_if(guards, [&](const Expr& guard) { return guard.uses_any(variables_); });
    return {{guards.begin(), inner},
            ir::reduce(ir::Reducer::sum, variables_, ir::conjunction({inner, guards.end()}), adjoint_.value)};
  }

 private:
  std::optional<Variable> unsolved(const Index& index) const {
    const std::optional<Variable> variable = index.as_variable();
    return variable && std::ranges::contains(variables_, *variable) ? variable : std::nullopt;
  }

  void replace(const Variable& variable, const Index& value) {
    const ir::Substitution substitution = {{variable, value}};
    read_ = ir::substitute(read_, substitution);
    adjoint_.value = ir::substitute(adjoint_.value, substitution);
    for (Expr& guard : adjoint_.guards) guard = ir::substitute(guard, substitution);
    std::erase(variables_, variable);
  }

  /// Where a subscript has `k // m` or `k % m`, as a group of channels does, `k` becomes two variables.
  bool split_a_variable() {
    for (const Index& index : access_of(read_).subscripts) {
      for (const ir::Term& term : index.terms()) {
        const ir::Atom::Kind kind = term.atom.kind();
        if (kind != ir::Atom::Kind::quotient && kind != ir::Atom::Kind::remainder) continue;
        const std::optional<Variable> whole = unsolved(term.atom.left());
        if (!whole) continue;
        const Variable low(whole->name(), term.atom.right().constant());
        const Variable high(whole->name() + "_group", divide_up(whole->size(), low.extent()));
        const Index value = Index(high) * low.extent() + low;
        variables_.insert(std::ranges::find(variables_, *whole), {high, low});
        adjoint_.guards.insert(adjoint_.guards.begin(), ir::test(ir::Condition::less(value, whole->size())));
        replace(*whole, value);
        return true;
      }
    }
    return false;
  }

  /// If the variables of a subscript are its digits, and so reach every element once, they are those of `index`.
  /// The subscript is a copy, since replacing them changes the read.
  void solve_digits(Index subscript, const Variable& index) {
    const auto is_rising_digit = [&](const ir::Term& term) {
      return term.coefficient > 0 && term.atom.kind() == ir::Atom::Kind::variable && unsolved(term.atom.variable());
    };
    if (!std::ranges::all_of(subscript.terms(), is_rising_digit) || !counts_through(subscript, index.size())) return;
    for (const ir::Term& term : subscript.terms()) {
      const Variable& digit = term.atom.variable();
      const Index upper = Index(index) / term.coefficient;
      replace(digit, digit.is_dynamic() ? upper : upper % digit.extent());
    }
  }

  /// The subscript in a dimension, computed or not.
  Expr subscript(std::size_t dimension) const {
    const Index& index = access_of(read_).subscripts[dimension];
    Expr result = ir::index_value(index);
    for (const auto* bind = read_.as<ir::Bind>(); bind != nullptr; bind = bind->body.as<ir::Bind>()) {
      result = index.as_variable() == bind->variable ? ir::cast(DType::i64, bind->value)
                                                     : ir::bind(bind->variable, bind->value, result);
    }
    return result;
  }

  std::vector<Variable> variables_;
  Expr read_;
  ir::Adjoint adjoint_;
};

}  // namespace

const ir::Access& access_of(const Expr& read) {
  const auto* bind = read.as<ir::Bind>();
  return bind != nullptr ? access_of(bind->body) : *read.as<ir::Access>();
}

ir::Adjoint transpose(const Contribution& contribution, const std::vector<Variable>& indices) {
  return Transposer(contribution).at(indices);
}

}  // namespace kiln::passes
