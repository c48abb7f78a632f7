#include "templates/contraction/split_sum.h"

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

/// The variables of the domain, outermost first. Rows come last if the output has them so, and otherwise columns, of
/// which a thread holds neighbouring ones.
std::vector<ir::Variable> order_of_parts(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  std::vector<ir::Variable> order;
  const AxisId row = tiling.order(Role::row).front();
  const bool by_rows = gemm.axes[row].output_stride == 1 && tiling.size(Role::row) >= 8 &&
                       (tiling.tiles[row] >= 8 || tiling.count(Role::row) == 1);
  for (Role role : {by_rows ? Role::row : Role::column, Role::column, Role::row, Role::batch}) {
    for (AxisId axis : tiling.order(role)) {
      for (const auto& [variable, index] : gemm.domain) {
        if (index.uses(gemm.axes[axis].variable) && std::ranges::count(order, variable) == 0) {
          order.insert(order.begin(), variable);
        }
      }
    }
  }
  return order;
}

}  // namespace

SplitSum::SplitSum(const Problem& problem, const Tiling& tiling, const ir::Variable& split, Memory& memory)
    : program(problem.program), first(problem.group), second(problem.group) {
  const ir::Expr& sum = tiling.gemm.sum;
  std::vector<ir::Index> subscripts = {split};
  std::vector<int64_t> shape = {split.extent()};
  for (const ir::Variable& variable : order_of_parts(tiling)) {
    subscripts.emplace_back(variable);
    shape.push_back(variable.extent());
  }
  const auto parts = static_cast<ir::TensorId>(program.tensors.size());
  const TensorType type = TensorType::dense(sum.type(), std::move(shape));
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
