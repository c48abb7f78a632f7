#include "compiler/passes/unroll.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <utility>

#include "compiler/passes/definitions.h"
#include "compiler/passes/recomputation.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Stands for the evaluations of a tensor that is needed outside the terms of a reduction.
constexpr double kStored = std::numeric_limits<double>::infinity();

bool can_be_unrolled(const Reduce& node) {
  const auto is_short = [](const Variable& variable) {
    return !variable.is_dynamic() && variable.extent() > 0 && variable.extent() <= kMostTaps;
  };
  return combiner_of(node.reducer) && std::ranges::all_of(node.variables, is_short) &&
         node.term.node().depth + kMostTaps * std::ssize(node.variables) < kMaxFusedDepth;
}

/// The reduction with all but its first few variables written out, one after another from the last.
Expr unrolled(const Reduce& node, int kept) {
  Expr total = ir::apply(Operator::select, {node.condition, node.term, *neutral_term(node)});
  for (const Variable& variable : node.variables | std::views::drop(kept) | std::views::reverse) {
    const Expr term = std::exchange(total, substitute(total, {{variable, 0}}));
    for (int64_t value = 1; value < variable.extent(); ++value)
      total = ir::apply(*combiner_of(node.reducer), {total, substitute(term, {{variable, value}})});
  }
  return reduce(node.reducer, {node.variables.begin(), node.variables.begin() + kept}, boolean(true), total);
}

/// Whether each term is made from one element of a box that slides by single steps, as in pooling. The boxes of
/// neighbouring results then have whole lines in common.
bool is_separable(const Reduce& node) {
  constexpr double kMostTerms = 125;
  const std::vector<Expr> reads = find_all<Access>({&node.term, 1});
  if (node.variables.size() < 2 || points_of(node.variables) > kMostTerms || reads.size() != 1 ||
      !find_all<IndexValue>({&node.term, 1}).empty())
    return false;
  const std::vector<Window> windows = windows_of(reads.front(), node);
  return std::ranges::count(windows, 1, &Window::stride) == std::ssize(node.variables);
}

}  // namespace

Program unroll_inner_reductions(Program program) {
  // Of each tensor: the most that one reduction would evaluate it, were it computed where it is read.
  std::vector<double> evaluations(program.tensors.size());
  for (const TensorId output : program.outputs) evaluations[output] = kStored;
  for (auto id = static_cast<TensorId>(program.tensors.size()); id-- > 0;) {
    Tensor& tensor = program.tensors[id];
    if (!tensor.definition || evaluations[id] == 0) continue;
    const Definition original = *tensor.definition;
    const auto* node = original.value.as<Reduce>();
    const bool can_unroll = node != nullptr && can_be_unrolled(*node);
    const bool unrolls =
        can_unroll && points_of(node->variables) <= kMostTaps && evaluations[id] != kStored &&
        is_cheaper_than_storing(cost_of(unrolled(*node, 0)), evaluations[id] / points_of(original.indices));
    if (unrolls || (can_unroll && is_separable(*node))) tensor.definition->value = unrolled(*node, unrolls ? 0 : 1);

    for (const Expr& read : find_all<Access>({&original.value, 1})) {
      double count = kStored;
      if (node != nullptr && read.uses_any(node->variables)) {
        if (!unrolls) count = evaluations_of(read, original);
      } else if ((node == nullptr || unrolls) &&
                 program.tensors[source_of(read)].type.elements() == tensor.type.elements()) {
        count = evaluations[id];
      }
      evaluations[source_of(read)] = std::max(evaluations[source_of(read)], count);
    }
  }
  return program;
}

}  // namespace kiln::passes
