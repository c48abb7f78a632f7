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

/// Whether a large input lies along a reduced axis that is long enough for a team to read it side by side.
bool lies_along_terms(const Anchor& anchor) {
  constexpr int64_t kShortestRun = 16;
  constexpr double kWidestStep = 4;
  return std::ranges::any_of(anchor.survey.large_touches(), [&](const Touch& touch) {
    return std::ranges::any_of(anchor.reduced, [&](const ir::Variable& variable) {
      return variable.extent() >= kShortestRun && touch.position.uses(variable) &&
             touch.stride(variable) <= kWidestStep;
    });
  });
}

/// The reduction must be short, or else read data that neighbouring outputs need too, with outputs enough for the
/// device. On a GPU that is a whole patch for each thread, wherever a team could share a long reduction instead.
bool matches_window(const Problem& problem) {
  const std::optional<Anchor> anchor = find_anchor(problem);
  if (!anchor || !anchor->spread_stores.empty()) return false;
  const double outputs = ir::points_of(anchor->kept);
  const double terms = ir::points_of(anchor->reduced);
  if (terms <= 16) return true;
  const Touch& largest = anchor->survey.touches().front();
  const double reuse = outputs * terms / (largest.bytes / size_of(largest.type->dtype));
  if (reuse < 2) return false;
  if (!problem.target.is_simt()) return outputs >= std::min(16384.0, terms);
  const double threads = 256.0 * problem.target.processors;
  const bool suits_teams = terms >= 256 && (reuse < 16 || terms >= 8192 || lies_along_terms(*anchor));
  return outputs >= (suits_teams ? 16 * threads : std::min(threads, terms));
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
