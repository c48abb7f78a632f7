// The scatter template: reductions whose terms each name the result that they belong to, `sum(i where ids[i] == v:
// ...)`, at a cost that is linear in the terms and the results. It gives the same bits on every run.

#include <algorithm>

#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/scatter/copies.h"
#include "templates/scatter/segments.h"
#include "templates/scatter/tally.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace scatter {
namespace {

ir::Expr tallied(Preparation& preparation, const Scatter& scatter, std::vector<ir::Variable> domain) {
  std::erase_if(domain, [&](const ir::Variable& variable) { return scatter.is_bin(variable); });
  const ir::Variable part("part", tallying_parts(scatter, domain, preparation.target));
  return ir::reduce(scatter.terms.reducer, {part}, ir::boolean(true), tally(preparation, scatter, domain, part));
}

Steps lower(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const std::vector<Scatter> scatters = find_scatters(problem.group);
  const auto suits_gpu = [&](const Scatter& one) { return can_tally(one, problem) || can_sort(one, problem); };
  if (!std::ranges::all_of(scatters, suits_gpu)) return add_to_copies(problem, scatters, knobs, memory);
  Preparation preparation{problem.program, problem.target, memory};
  ir::Group rest = problem.group;
  std::vector<Scatter> sorted;
  for (const Scatter& scatter : scatters) {
    if (can_tally(scatter, problem)) {
      rest = replaced(rest, scatter.node, tallied(preparation, scatter, rest.domain));
    } else {
      sorted.push_back(scatter);
    }
  }
  sorted.empty() ? void(preparation.run(rest)) : reduce_segments(preparation, rest, sorted, knobs);
  return std::move(preparation.steps);
}

double terms_in_bin(const ir::Group& group) {
  double most = 0;
  for (const Scatter& scatter : find_scatters(group))
    most = std::max(most, points_of(scatter.terms.variables) / points_of(scatter.bins()));
  return most;
}

std::vector<Knobs> candidates(const Problem& problem, const Knobs& fixed) {
  constexpr int kMostTermsInFlight = 16;
  Candidates found(fixed, problem.target);
  const int natural =
      natural_vector_width({problem.program, problem.group.domain, {}, problem.group.stores}, problem.target);
  const double terms = terms_in_bin(problem.group);
  const int ideal = terms < 2 ? 2 : terms < 8 ? 4 : 8;
  for (const int width : found.values("vector_width", {natural, natural / 2})) {
    for (const int threads : found.threads({128, 256, 64})) {
      for (const int items : problem.target.is_simt() ? found.values("items", {2, 4, 8}) : std::vector{1}) {
        found.add({{"vector_width", width}, {"threads", threads}, {"items", std::min(items, kMostTermsInFlight)}},
                  distance(width, natural, 0.1) * distance(threads, 128, 0.01) * distance(items, ideal, 0.05));
      }
    }
  }
  return std::move(found).best_first();
}

}  // namespace
}  // namespace scatter

const Template kScatter = {
    .name = "scatter",
    .matches = [](const Problem& problem) { return !scatter::find_scatters(problem.group).empty(); },
    .candidates = scatter::candidates,
    .lower = scatter::lower,
    .most_points =
        [](const ir::Group& group) { return points_of(group.domain) * std::max(scatter::terms_in_bin(group), 1.0); },
};

}  // namespace kiln::templates
