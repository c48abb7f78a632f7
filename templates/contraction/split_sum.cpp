#include "templates/contraction/split_sum.h"

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

/// The variables of the domain, outermost first.
std::vector<ir::Variable> domain_in_order(const Gemm& gemm, const std::vector<AxisId>& axes) {
  std::vector<ir::Variable> order;
  for (const AxisId axis : axes) {
    for (const auto& [variable, index] : gemm.domain) {
      if (index.uses(gemm.axes[axis].variable) && std::ranges::count(order, variable) == 0) {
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
  const ir::Expr& sum = gemm.sum;
  std::vector<ir::Index> subscripts = {split};
  std::vector<ir::Index> shape = {split.extent()};
  for (const ir::Variable& variable : domain_in_order(gemm, order)) {
    subscripts.emplace_back(variable);
    shape.push_back(variable.size());
  }
  const auto parts = static_cast<ir::TensorId>(program.tensors.size());
  const ir::SizedType type = ir::SizedType::dense(sum.type(), std::move(shape));
  program.tensors.push_back({.name = "parts", .type = type});
  memory.add_tensor(parts, type);

  first.stores = {{parts, subscripts, sum}};
  const ir::Expr total =
      ir::reduce(ir::Reducer::sum, {split}, ir::boolean(true), ir::access(parts, sum.type(), subscripts));
  for (ir::Store& store : second.stores) {
    store.value = ir::rewrite(store.value, [&](const ir::Expr& node) { return node == sum ? total : node; });
  }
}

}  // namespace kiln::templates::contraction
