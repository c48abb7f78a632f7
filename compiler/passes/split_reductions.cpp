#include "compiler/passes/split_reductions.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "compiler/passes/anchor.h"
#include "compiler/passes/definitions.h"

namespace kiln::passes {
namespace {

using namespace ir;

/// Whether the reduction of the rows' results is that of all the terms.
bool nests(const Reduce& node) {
  if (node.reducer == Reducer::mean) return node.condition == boolean(true);
  return combiner_of(node.reducer).has_value();
}

/// `node` as a reduction of reductions, if `read` is a statistic of rows that it runs along and across.
std::optional<Expr> split_at(const Reduce& node, const Definition& definition, const Expr& read, const Anchor& anchor) {
  std::vector<Variable> across;
  std::vector<Variable> along;
  for (const Variable& variable : node.variables) (read.uses(variable) ? across : along).push_back(variable);
  if (anchor.solitary || across.empty() || along.empty() || sorted_extents(along) != anchor.extents ||
      !uses_all(read, definition.indices))
    return std::nullopt;
  return reduce(node.reducer, across, boolean(true), reduce(node.reducer, along, node.condition, node.term));
}

}  // namespace

std::optional<Program> split_reductions(Program program, const InlinedProgram& inlined) {
  const std::vector<std::optional<Anchor>> anchors = find_anchors(program);
  bool changed = false;
  for (const Statement& statement : inlined.statements) {
    Definition& definition = *program.tensors[statement.tensor].definition;
    const auto* node = definition.value.as<Reduce>();
    if (node == nullptr || !nests(*node)) continue;
    for (const Expr& read : reads_of(inlined.program.tensors[statement.tensor])) {
      const std::optional<Anchor>& anchor = anchors[source_of(read)];
      const bool is_statistic = anchor && covers(subscripts_of(read), program.tensors[source_of(read)].type);
      if (const std::optional<Expr> split = is_statistic ? split_at(*node, definition, read, *anchor) : std::nullopt) {
        definition.value = *split;
        changed = true;
        break;
      }
    }
  }
  return changed ? std::optional(std::move(program)) : std::nullopt;
}

}  // namespace kiln::passes
