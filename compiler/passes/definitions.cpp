#include "compiler/passes/definitions.h"

#include <algorithm>
#include <cstdlib>

namespace kiln::passes {

using namespace ir;

std::vector<Expr> reads_of(const Tensor& tensor) {
  return tensor.definition ? find_all<Access>({&tensor.definition->value, 1}) : std::vector<Expr>();
}

std::vector<Expr> reads_in(const Group& group, TensorId tensor) {
  std::vector<Expr> reads = find_all<Access>(values_of(group));
  std::erase_if(reads, [&](const Expr& read) { return source_of(read) != tensor; });
  return reads;
}

void replace_reads(Group& group, TensorId tensor, const std::function<Expr(const Expr&)>& replacement) {
  for (Store& store : group.stores) {
    store.value = rewrite(store.value, [&](const Expr& node) {
      return node.as<Access>() != nullptr && source_of(node) == tensor ? replacement(node) : node;
    });
  }
}

Substitution pair_up(std::span<const Variable> variables, std::span<const Index> values) {
  Substitution pairs;
  for (std::size_t i = 0; i < values.size(); ++i) pairs.emplace_back(variables[i], values[i]);
  return pairs;
}

Expr instantiate(const Definition& definition, std::span<const Index> subscripts) {
  return substitute(definition.value, pair_up(definition.indices, subscripts));
}

bool uses_all(const Expr& expr, std::span<const Variable> variables) {
  return std::ranges::all_of(variables, [&](const Variable& each) { return each.extent() == 1 || expr.uses(each); });
}

std::vector<Variable> variables_of(const std::vector<Index>& subscripts) {
  return access(0, DType::f32, subscripts).free_variables();
}

bool counts_through(const Index& subscript, const Index& size) {
  const Index varying = subscript - uniform_part(subscript);
  std::vector<Term> digits(varying.terms().begin(), varying.terms().end());
  std::ranges::sort(digits, {}, [](const Term& term) { return std::abs(term.coefficient); });
  Index weight = 1;
  if (least(subscript) != 0 || greatest(subscript) != size - 1) return false;
  for (const auto& [atom, coefficient] : digits) {
    if (atom.kind() != Atom::Kind::variable || std::abs(coefficient) != weight) return false;
    weight = weight * atom.variable().size();
  }
  return true;
}

bool covers(const std::vector<Index>& subscripts, const SizedType& type) {
  std::size_t terms = 0;
  for (const Index& subscript : subscripts) terms += subscript.variables().size();
  return std::ranges::equal(subscripts, type.sizes(), counts_through) && terms == variables_of(subscripts).size();
}

std::optional<std::vector<Index>> align(std::span<const Variable> indices, const Expr& theirs, const Expr& ours) {
  std::vector<Index> subscripts;
  for (const Variable& index : indices) {
    const auto found = std::ranges::find(subscripts_of(theirs), Index(index));
    if (index.extent() > 1 && found == subscripts_of(theirs).end()) return std::nullopt;
    subscripts.push_back(index.extent() > 1 ? subscripts_of(ours)[found - subscripts_of(theirs).begin()] : 0);
  }
  return subscripts;
}

std::optional<Expr> neutral_term(const Reduce& reduce) {
  if (!combiner_of(reduce.reducer)) return std::nullopt;
  return ir::reduce(reduce.reducer, {}, boolean(false), reduce.term);  // That of no terms.
}

Expr clamped(const Bind& binding) {
  const auto [low, high] = binding.variable.range();
  const Expr above = ir::apply(Operator::max, {cast(DType::i64, binding.value), index_value(low)});
  return bind(binding.variable, ir::apply(Operator::min, {above, index_value(high)}), binding.body);
}

TensorNames::TensorNames(const Program& program) {
  for (const Tensor& tensor : program.tensors) taken_.insert(tensor.name);
}

std::string TensorNames::fresh(const std::string& wanted) {
  std::string name = wanted;
  for (std::size_t suffix = taken_.size(); !taken_.insert(name).second; ++suffix)
    name = wanted + std::to_string(suffix);
  return name;
}

}  // namespace kiln::passes
