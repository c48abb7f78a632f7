// The columns template: long rows that lie side by side, as those of a channels-last norm do. A CPU reduces them in
// narrow strips, whose states fit its registers, but is slow to write in strips. So the rest is left to a map.

#include <algorithm>
#include <iterator>
#include <optional>
#include <span>
#include <unordered_map>

#include "templates/anchor.h"
#include "templates/bricks.h"
#include "templates/candidates.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

/// Rewrites a group's stores to read, from new tensors, whatever depends only on some of its indices.
class Hoister {
 public:
  /// The new tensors lie as `indices` do, outermost first.
  Hoister(ir::Program& program, std::vector<ir::Variable> indices) : program_(program), hoisted_{std::move(indices)} {}

  /// Gives the group that stores those tensors.
  ir::Group hoist(ir::Group& group) && {
    for (ir::Store& store : group.stores) store.value = rewritten(store.value);
    return std::move(hoisted_);
  }

 private:
  ir::Expr rewritten(const ir::Expr& node) {
    if (const auto found = known_.find(node); found != known_.end()) return found->second;
    const auto is_index = [&](const ir::Variable& variable) {
      return std::ranges::contains(hoisted_.domain, variable);
    };
    std::vector<ir::Expr> children = ir::children(node);
    if (std::ranges::all_of(node.free_variables(), is_index) && (!children.empty() || node.as<ir::Access>()))
      return known_.emplace(node, stored(node)).first->second;
    for (ir::Expr& child : children) child = rewritten(child);
    return known_.emplace(node, ir::with_children(node, std::move(children))).first->second;
  }

  ir::Expr stored(const ir::Expr& value) {
    return read_of(hoisted_.stores.emplace_back(add_stored_tensor(program_, "of_row", hoisted_.domain, value)));
  }

  ir::Program& program_;
  ir::Group hoisted_;
  std::unordered_map<ir::Expr, ir::Expr> known_;
};

/// The index of the rows that lies closest in memory, if it is at most a short stretch of a row apart.
std::optional<ir::Variable> index_across(const Anchor& anchor) {
  constexpr double kLongestStretch = 16;
  constexpr double kFewestPoints = 32;
  const auto found = std::ranges::find_if(anchor.kept, [&](const ir::Variable& variable) {
    const double stride = anchor.lead().stride(variable);
    return stride >= 1 && stride <= kLongestStretch && stride * static_cast<double>(variable.extent()) >= kFewestPoints;
  });
  return found == anchor.kept.end() ? std::nullopt : std::optional(*found);
}

/// A group of rows as several. The first has the reductions, and the last is a map.
struct Passes {
  explicit Passes(const Problem& problem) : program(problem.program) {
    const Anchor anchor = find_anchor(problem).value();
    const Touch& lead = anchor.lead();
    const auto in_order = [&](std::vector<ir::Variable> indices) {
      std::ranges::sort(indices, {}, [&](const ir::Variable& one) { return std::pair(-lead.stride(one), one); });
      return indices;
    };
    ir::Group spread{.domain = problem.group.domain, .stores = anchor.spread_stores};
    groups.push_back(Hoister(program, in_order(anchor.kept)).hoist(spread));
    groups.back().stores.append_range(anchor.row_stores);
    // Repeated along a row's short stretch, as along a group's channels, the rows' values lie as the output does.
    std::vector<ir::Variable> wider = anchor.kept;
    std::ranges::copy_if(anchor.reduced, std::back_inserter(wider), [&](const ir::Variable& variable) {
      return lead.stride(variable) > 0 && lead.stride(variable) < lead.stride(index_across(anchor).value());
    });
    if (wider.size() > anchor.kept.size()) groups.push_back(Hoister(program, in_order(wider)).hoist(spread));
    groups.push_back(std::move(spread));
    std::erase_if(groups, [](const ir::Group& group) { return group.stores.empty(); });
  }

  ir::Program program;
  std::vector<ir::Group> groups;
};

bool matches(const Problem& problem) {
  constexpr double kLeastPoints = 1024;
  if (problem.target.is_simt() || problem.group.totals || has_dynamic_variables(problem.group)) return false;
  const std::optional<Anchor> anchor = find_anchor(problem);
  return anchor && !anchor->spread_stores.empty() && ir::points_of(anchor->reduced) >= kLeastPoints &&
         index_across(*anchor);
}

std::vector<Knobs> candidates(const Problem& problem, const Knobs& fixed) {
  const Passes passes(problem);
  const Problem first{passes.program, passes.groups.front(), problem.target};
  return kReduce.matches(first) ? kReduce.candidates(first, fixed) : std::vector<Knobs>();
}

Steps lower_passes(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const auto [program, groups] = Passes(problem);
  for (std::size_t id = problem.program.tensors.size(); id < program.tensors.size(); ++id)
    memory.add_tensor(static_cast<ir::TensorId>(id), program.tensors[id].type);
  Steps steps = kReduce.lower({program, groups.front(), problem.target}, knobs, memory);
  for (const ir::Group& group : std::span(groups).subspan(1))
    std::ranges::move(
        default_steps({program, group, problem.target}, {.knobs = {{"stores", knob(knobs, "stores")}}}, memory),
        std::back_inserter(steps));
  return steps;
}

}  // namespace

const Template kColumns = {"columns", matches, candidates, lower_passes};

}  // namespace kiln::templates
