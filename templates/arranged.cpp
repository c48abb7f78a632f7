// The map, window, reduce, rows and totals templates: which groups each takes, and who arranges them.

#include <algorithm>
#include <iterator>

#include "templates/arranger.h"
#include "templates/repack.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

/// A row that is overwritten must be read whole first, which threads that each go their own way cannot ensure.
bool matches_map(const Problem& problem) {
  if (std::ranges::any_of(problem.group.domain, &ir::Variable::is_dynamic)) return false;
  const auto overwrites = [&](const ir::Store& store) {
    return problem.program.tensors[store.tensor].same_as.has_value();
  };
  if (std::ranges::none_of(problem.group.stores, overwrites)) return true;
  const std::optional<Anchor> anchor = find_anchor(problem);
  return !anchor || anchor->spread_stores.empty();
}

/// There must be outputs enough for the device, and the reduction must be short, or read memory across its length, or
/// read data that neighbouring outputs need too.
bool matches_window(const Problem& problem) {
  const std::optional<Anchor> anchor = find_anchor(problem);
  if (!anchor || !anchor->spread_stores.empty()) return false;
  const auto points = [](const std::vector<ir::Variable>& variables) {
    double product = 1;
    for (const ir::Variable& variable : variables) product *= static_cast<double>(variable.extent());
    return product;
  };
  const double outputs = points(anchor->kept);
  const double terms = points(anchor->reduced);
  if (terms <= 16) return true;
  const Touch& largest = anchor->survey.touches().front();
  const bool reused = largest.bytes / size_of(largest.type->dtype) * 2 <= outputs * terms;
  const double enough = problem.target.is_simt() ? 256.0 * problem.target.processors : 16384;
  return reused && outputs >= std::min(enough, terms);
}

template <bool kSpreads>
bool matches_teams(const Problem& problem) {
  const std::optional<Anchor> anchor = find_anchor(problem);
  return anchor && anchor->spread_stores.empty() != kSpreads;
}

/// Where a total takes a band of each row, that must be long enough to save the reading of its terms. A pointwise group
/// whose tensors lie in different orders is left to the map template, which can turn them.
bool matches_totals(const Problem& problem) {
  constexpr double kShortestBand = 16;
  if (!problem.group.totals) return false;
  const bool is_pointwise = ir::find_all<ir::Reduce>(values_of(problem.group)).empty();
  if (!is_pointwise && !matches_teams<true>(problem)) return false;
  const Anchor anchor = totalling_anchor(problem);
  const auto is_in_step = [&](const Touch& touch) { return touch.position == anchor.lead().position; };
  if (is_pointwise && !std::ranges::all_of(anchor.survey.large_touches(), is_in_step)) return false;
  return anchor.sums_columns() || anchor.band_points() >= kShortestBand;
}

Anchor reducing_anchor(const Problem& problem) { return find_anchor(problem).value(); }

template <Anchor (*kAnchorOf)(const Problem&), const Arranger& kOnCpu, const Arranger& kOnGpu>
constexpr Template arranged(std::string_view name, bool (*matches)(const Problem&), bool makes_totals = false) {
  return {
      .name = name,
      .matches = matches,
      .candidates =
          [](const Problem& problem, const Knobs& fixed) {
            return (problem.target.is_simt() ? kOnGpu : kOnCpu).candidates(problem.target, kAnchorOf(problem), fixed);
          },
      .lower =
          [](const Problem& problem, const Knobs& knobs, Memory& memory) {
            const Anchor anchor = kAnchorOf(problem);
            const Arranger& arranger = problem.target.is_simt() ? kOnGpu : kOnCpu;
            return lower(problem, anchor, arranger.arrange(problem.target, anchor, knobs), memory);
          },
      .makes_totals = makes_totals,
      .loops_over_bricks = true,
  };
}

constexpr Template kPlainWindow = arranged<reducing_anchor, kCpuPointwise, kGpuPointwise>("window", matches_window);

std::vector<Knobs> window_candidates(const Problem& problem, const Knobs& fixed) {
  const std::optional<Repacked> repacked = repack(problem);
  return kPlainWindow.candidates(repacked ? Problem{repacked->program, repacked->group, problem.target} : problem,
                                 fixed);
}

Steps lower_window(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const std::optional<Repacked> repacked = repack(problem);
  if (!repacked) return kPlainWindow.lower(problem, knobs, memory);
  const ir::Program& program = repacked->program;
  Steps steps;
  for (const ir::Group& copy : repacked->copies) {
    const ir::TensorId tensor = copy.stores.front().tensor;
    memory.add_tensor(tensor, program.tensors[tensor].type);
    std::ranges::move(default_steps({program, copy, problem.target}, {}, memory), std::back_inserter(steps));
  }
  std::ranges::move(kPlainWindow.lower({program, repacked->group, problem.target}, knobs, memory),
                    std::back_inserter(steps));
  return steps;
}

}  // namespace

const Template kMap = arranged<pointwise_anchor, kCpuPointwise, kGpuPointwise>("map", matches_map);
const Template kWindow = {.name = "window",
                          .matches = matches_window,
                          .candidates = window_candidates,
                          .lower = lower_window,
                          .loops_over_bricks = true};
const Template kReduce = arranged<reducing_anchor, kCpuTeams, kGpuTeams>("reduce", matches_teams<false>);
const Template kRows = arranged<reducing_anchor, kCpuTeams, kGpuTeams>("rows", matches_teams<true>);
const Template kTotals = arranged<totalling_anchor, kCpuTeams, kGpuTeams>("totals", matches_totals, true);

}  // namespace kiln::templates
