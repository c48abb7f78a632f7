#pragma once

#include "templates/contraction/gemm.h"

namespace kiln::templates::contraction {

/// A group whose sum is cut into parts, as two groups. The first stores the parts in a tensor of the workspace. The
/// second is an ordinary reduction over them, in a fixed order, and makes the original stores.
struct SplitSum {
  /// `split` numbers the parts, in each of which the axes lie in this order, the fastest first.
  SplitSum(const Problem& problem, const Gemm& gemm, const std::vector<AxisId>& order, const ir::Variable& split,
           Memory& memory);

  ir::Program program;
  ir::Group first;
  ir::Group second;
};

}  // namespace kiln::templates::contraction
