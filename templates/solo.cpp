#include "templates/solo.h"

#include <algorithm>
#include <bit>

#include "templates/candidates.h"

namespace kiln::templates {

std::vector<ir::Expr> outermost_reductions(const ir::Group& group) {
  const auto is_reduction = [](const ir::Expr& node) { return node.as<ir::Reduce>() != nullptr; };
  std::vector<ir::Expr> nodes = ir::post_order(values_of(group), std::not_fn(is_reduction));
  std::erase_if(nodes, [&](const ir::Expr& node) {
    return !is_reduction(node) || !std::ranges::is_permutation(node.free_variables(), group.domain);
  });
  return nodes;
}

std::optional<Running> as_running(const ir::Reduce& reduce) {
  if (reduce.variables.size() != 1) return std::nullopt;
  const ir::Variable& index = reduce.variables[0];
  for (const ir::Condition& order : index_tests(reduce.condition)) {
    const int64_t sign = order.index().coefficient(index).value_or(0);
    const ir::Index last = order.index() + (sign > 0 ? index.size() - 1 - index : ir::Index(index));
    if (order.is_equality() || std::abs(sign) != 1 || last.variables().size() != 1) continue;
    std::vector<ir::Expr> others = ir::conjuncts(reduce.condition);
    std::erase(others, ir::test(order));
    Running running{last.variables()[0], last, ir::conjunction(others), sign > 0};
    if (!running.condition.uses(running.along) && !reduce.term.uses(running.along)) return running;
  }
  return std::nullopt;
}

std::vector<Axis> axes_in_store_order(const Problem& problem) {
  const Survey survey(problem.program, problem.group.domain, {}, problem.group.stores);
  std::vector<Axis> axes;
  for (const ir::Variable& variable : problem.group.domain) axes.push_back({{variable}, variable.extent()});
  std::ranges::sort(axes, std::greater(),
                    [&](const Axis& axis) { return survey.largest_store().stride(axis.variable()); });
  return axes;
}

Tiling tile_axes(const std::vector<Axis>& axes, int threads, int lanes) {
  Tiling tiling{.threads = threads};
  for (const Axis& axis : axes) tiling.axes.push_back({axis});
  if (!axes.empty()) {
    tiling.axes.back().lanes =
        static_cast<int>(std::min<int64_t>(lanes, std::bit_floor<std::uint64_t>(axes.back().extent)));
  }
  return tiling;
}

kir::Kernel Solo::kernel(const Problem& problem, const Memory& memory, const Work& work) const {
  Emitter emitter(problem, memory, {.groups = tiling.steps(), .threads = tiling.threads * team.size});
  const ir::Index step = backwards ? tiling.steps() - 1 - emitter.group_id() : emitter.group_id();
  ir::Layout layout = tiling.layout(step, team.number(emitter.thread_id()));
  std::vector<ir::Index> numbers;
  for (const ir::Variable& piece : pieces) {
    numbers.push_back(ir::Index(piece).substitute(layout.coordinates));
    emitter.name_index(piece.name(), numbers.back());
    std::erase_if(layout.coordinates, [&](const auto& coordinate) { return coordinate.first == piece; });
  }
  Evaluator point({emitter, std::move(layout), vector_width});
  work(point, numbers);
  return std::move(emitter).finish();
}

void define_result(Evaluator& evaluator, const ir::Expr& reduction, const std::vector<State>& states) {
  const ir::Reduce& reduce = *reduction.as<ir::Reduce>();
  Tile results;
  for (const State& state : states)
    results.push_back(Reducer(evaluator.emitter(), reduce).finish(state, reduce.reducer));
  evaluator.define(reduction, std::move(results));
}

int64_t busy_threads(const Target& target) {
  return target.is_simt() ? int64_t{target.processors} * target.resident_threads / 2 : kGroupsOnCpu;
}

}  // namespace kiln::templates
