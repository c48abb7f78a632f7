#include "templates/contraction/split_sum.h"

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

/// The variables of the domain, outermost first.
std::vector<ir::Variable> domain_in_order(const Gemm& gemm, const std::vector<AxisId>& axes) {
  std::vector<ir::Variable> order;
  for (const AxisId axis : axes) {
    for (const auto& [variable, index] : gemm.domain) {
      if (index.uses(gemm.axes[axis].variable) && !std::ranges::contains(order, variable)) {
        order.insert(order.begin(), variable);
      }
    }
  }
  return order;
}

}  // namespace

SplitSum::SplitSum(const Problem& problem, const Gemm& gemm, const std::vector<AxisId>& order,
                   const ir::Variable& split, Memory& memory)
    : program(problem.program), first(problem.group), second(problem.group) {
  std::vector<ir::Variable> indices = domain_in_order(gemm, order);
  indices.insert(indices.begin(), split);
  const ir::Store parts = ir::add_stored_tensor(program, "parts", indices, gemm.sum);
  memory.add_tensor(parts.tensor, program.tensors[parts.tensor].type);
  first.stores = {parts};
  const ir::Expr part = ir::access(parts.tensor, gemm.sum.type(), parts.subscripts);
  second = ir::replaced(std::move(second), gemm.sum, ir::reduce(ir::Reducer::sum, {split}, ir::boolean(true), part));
}

}  // namespace kiln::templates::contraction
