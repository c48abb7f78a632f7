// The columns template: long rows that lie side by side, as those of a channels-last norm do. A CPU reduces them in
// narrow strips, whose states fit its registers, but is slow to write in strips. So the rest is left to a map.

#include <algorithm>
#include <iterator>
#include <unordered_map>

#include "templates/anchor.h"
#include "templates/bricks.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

/// A group of rows as two: the first stores what the points of each row have in common, and the second spreads that.
struct Halves {
  explicit Halves(const Problem& problem) : program(problem.program) {
    const Anchor anchor = find_anchor(problem).value();
    const Touch& output = anchor.survey.largest_store();
    rows = {.domain = anchor.kept, .stores = anchor.row_stores};
    std::ranges::sort(rows.domain, {}, [&](const ir::Variable& one) { return std::pair(-output.stride(one), one); });
    spread = {.domain = problem.group.domain, .stores = anchor.spread_stores};
    for (ir::Store& store : spread.stores) store.value = with_rows_stored(store.value);
  }

  ir::Program program;
  ir::Group rows;
  ir::Group spread;

 private:
  ir::Expr with_rows_stored(const ir::Expr& node) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const auto is_kept = [&](const ir::Variable& variable) { return std::ranges::count(rows.domain, variable) > 0; };
    std::vector<ir::Expr> children = ir::children(node);
    if (std::ranges::all_of(node.free_variables(), is_kept) && (!children.empty() || node.as<ir::Access>()))
      return known_.emplace(node, stored(node)).first->second;
    for (ir::Expr& child : children) child = with_rows_stored(child);
    return known_.emplace(node, ir::with_children(node, std::move(children))).first->second;
  }

  ir::Expr stored(const ir::Expr& value) {
    const auto tensor = static_cast<ir::TensorId>(program.tensors.size());
    program.tensors.push_back(
        {.name = "of_row", .type = ir::SizedType::dense(value.type(), ir::sizes_of(rows.domain))});
    rows.stores.push_back({tensor, {rows.domain.begin(), rows.domain.end()}, value});
    return ir::access(tensor, value.type(), rows.stores.back().subscripts);
  }

  std::unordered_map<ir::Expr, ir::Expr> known_;
};

bool matches(const Problem& problem) {
  constexpr double kLeastPoints = 1024;
  constexpr int64_t kFewestRows = 32;
  if (problem.target.is_simt() || problem.group.totals || has_dynamic_variables(problem.group)) return false;
  const std::optional<Anchor> anchor = find_anchor(problem);
  if (!anchor || anchor->spread_stores.empty() || ir::points_of(anchor->reduced) < kLeastPoints) return false;
  return std::ranges::any_of(anchor->kept, [&](const ir::Variable& variable) {
    return variable.extent() >= kFewestRows && anchor->lead().stride(variable) == 1;
  });
}

std::vector<Knobs> candidates(const Problem& problem, const Knobs& fixed) {
  const Halves halves(problem);
  const Problem first{halves.program, halves.rows, problem.target};
  return kReduce.matches(first) ? kReduce.candidates(first, fixed) : std::vector<Knobs>();
}

Steps lower_halves(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const Halves halves(problem);
  const ir::Program& program = halves.program;
  for (std::size_t id = problem.program.tensors.size(); id < program.tensors.size(); ++id)
    memory.add_tensor(static_cast<ir::TensorId>(id), program.tensors[id].type);
  Steps steps = kReduce.lower({program, halves.rows, problem.target}, knobs, memory);
  std::ranges::move(default_steps({program, halves.spread, problem.target}, {}, memory), std::back_inserter(steps));
  return steps;
}

}  // namespace

const Template kColumns = {"columns", matches, candidates, lower_halves};

}  // namespace kiln::templates
