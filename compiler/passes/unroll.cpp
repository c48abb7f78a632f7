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
  std::vector<double> evaluations(program.tensors.size());  // Of each tensor, were it computed where it is read.
  for (const TensorId output : program.outputs) evaluations[output] = kStored;
  for (auto id = static_cast<TensorId>(program.tensors.size()); id-- > 0;) {
    Tensor& tensor = program.tensors[id];
    if (!tensor.definition || evaluations[id] == 0) continue;
    Expr& value = tensor.definition->value;
    const auto elements = static_cast<double>(tensor.type.elements());
    const auto* node = value.as<Reduce>();
    const bool can_unroll = node != nullptr && can_be_unrolled(*node);
    if (can_unroll && points_of(node->variables) <= kMostTaps && evaluations[id] != kStored) {
      const Expr terms = unrolled(*node, 0);
      if (is_cheaper_than_storing(cost_of(terms), evaluations[id] / elements)) {
        for (const Expr& read : reads_of(tensor)) evaluations[source_of(read)] = kStored;
        value = terms;
        continue;
      }
    }
    for (const Expr& read : reads_of(tensor)) {
      const bool is_in_terms = node != nullptr && read.uses_any(node->variables);
      const bool follows =
          node == nullptr && program.tensors[source_of(read)].type.elements() == tensor.type.elements();
      evaluations[source_of(read)] += is_in_terms ? evaluations_of(read, *tensor.definition)
                                      : follows   ? evaluations[id]
                                                  : kStored;
    }
    if (can_unroll && is_separable(*node)) value = unrolled(*node, 1);
  }
  return program;
}

}  // namespace kiln::passes
