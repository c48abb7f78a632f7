#include "compiler/passes/definitions.h"

#include <algorithm>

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

Expr instantiate(const Definition& definition, std::span<const Index> subscripts) {
  Substitution substitution;
  for (std::size_t d = 0; d < subscripts.size(); ++d) substitution.emplace_back(definition.indices[d], subscripts[d]);
  return substitute(definition.value, substitution);
}

bool uses_all(const Expr& expr, std::span<const Variable> variables) {
  return std::ranges::all_of(variables, [&](const Variable& each) { return each.extent() == 1 || expr.uses(each); });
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
