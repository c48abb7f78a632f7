// The blocked template. `pairing.h` sees a group as a matrix product, `blocking.h` sizes its tiles, and `job.h` writes
// the kernels: `copy.h` their copies, `multiplier.h` their innermost loops, and `results.h` their stores.

#include <algorithm>
#include <iterator>

#include "templates/blocked/exact_reals.h"
#include "templates/blocked/job.h"
#include "templates/candidates.h"
#include "templates/contraction/split_sum.h"
#include "templates/schedule.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace blocked {
namespace {

using contraction::Role;

/// A job's buffers are on its thread's stack.
constexpr int64_t kMostJobBytes = 768 << 10;
constexpr std::size_t kMostCandidates = 16;

/// Thinner products are the window template's.
bool is_worthwhile(const Gemm& gemm) {
  const std::optional<AxisId> lanes = lane_axis_of(gemm);
  return lanes && gemm.axes[*lanes].extent() >= 6 && gemm.extent(Role::row) >= 4 && gemm.extent(Role::depth) >= 4;
}

/// Windows belong on the left, where taps share the patch. Then the vectors should be full, and lie along the output.
std::optional<Pairing> best_pairing(const Problem& original, const Knobs& fixed) {
  const ir::Group group = in_exact_reals(original.group, original.target.has_f64);
  const Problem problem{original.program, group, original.target};
  const auto merit = [](const Gemm& gemm) {
    const auto is_window = [](const Dimension& dimension) { return dimension.members.size() > 1; };
    const contraction::Axis& lanes = gemm.axes[lane_axis_of(gemm).value_or(0)];
    return std::tuple(std::ranges::count_if(gemm.left.dimensions, is_window), is_worthwhile(gemm),
                      std::min<int64_t>(lanes.extent(), 32), lanes.output_stride == 1);
  };
  std::optional<Pairing> best;
  for (const bool swap : {false, true}) {
    std::optional<Pairing> pairing = allows(fixed, "swap", swap ? 1 : 0) ? as_pairing(problem, swap) : std::nullopt;
    if (pairing && (!best || merit(pairing->gemm) > merit(best->gemm))) best = std::move(pairing);
  }
  return best && is_worthwhile(best->gemm) ? best : std::nullopt;
}

/// A small output is computed in parts, to give many cores work. The number of cores must not change the order of a
/// sum, so this does not ask for it.
int proposed_splits(const Gemm& gemm) {
  constexpr int64_t kJobs = 32;
  constexpr int64_t kOutputsInJob = 16384;
  constexpr int64_t kLeastDepth = 1024;
  const int64_t outputs = gemm.extent(Role::batch) * gemm.extent(Role::row) * gemm.extent(Role::column);
  const int64_t wanted = kJobs / ceil_div(outputs, kOutputsInJob);
  return static_cast<int>(std::max<int64_t>(std::min(wanted, gemm.extent(Role::depth) / kLeastDepth), 1));
}

std::vector<Knobs> search(const Problem& problem, const Knobs& fixed) {
  const std::optional<Pairing> pairing = best_pairing(problem, fixed);
  if (!pairing) return {};
  const Gemm& gemm = pairing->gemm;
  const int size = size_of(gemm.sum.type());
  Candidates candidates(fixed, problem.target);
  Knobs knobs = {{"swap", gemm.form.swap},
                 {"threads", 1},
                 {"vector_width", candidates.values("vector_width", {problem.target.vector_bytes / size}).front()},
                 {"splits", candidates.values("splits", {proposed_splits(gemm)}).front()}};
  std::vector<std::pair<std::vector<int64_t>, int>> seen;
  const auto propose = [&](int pack) {
    knobs["pack"] = pack;
    const Blocking blocking(gemm, problem.target, knobs);
    if (!allows(fixed, "pack", pack) || blocking.job_bytes() > kMostJobBytes ||
        std::ranges::contains(seen, std::pair(blocking.tiles, pack)))
      return;
    seen.emplace_back(blocking.tiles, pack);
    candidates.add(knobs, estimate_cycles(blocking, problem.target));
  };
  for (const int depth : candidates.values("depth", {256, 128})) {
    for (const int rows : candidates.values("rows", {24, 48, 96, 192, 384, 768})) {
      for (const int columns : candidates.values("columns", {16, 32, 64, 128, 256})) {
        knobs["depth"] = depth;
        knobs["rows"] = rows;
        knobs["columns"] = columns;
        propose(0);
        propose(1);
      }
    }
  }
  std::vector<Knobs> found = std::move(candidates).best_first();
  found.resize(std::min(found.size(), kMostCandidates));
  return found;
}

Steps lower(const Problem& original, const Knobs& knobs, Memory& memory) {
  const ir::Group group = in_exact_reals(original.group, original.target.has_f64);
  const Problem problem{original.program, group, original.target};
  const Pairing pairing = as_pairing(problem, knobs.at("swap") != 0).value();
  const Blocking blocking(pairing.gemm, problem.target, knobs);
  const ir::Variable split("split", blocking.splits);
  if (blocking.splits == 1) return product_steps(problem, pairing, blocking, split, memory);

  Axes fastest_first = pairing.gemm.axes_of(Role::row);
  for (const AxisId axis : blocking.panel_axes()) fastest_first.push_back(axis);
  std::ranges::sort(fastest_first, {},
                    [&](AxisId axis) { return std::pair(pairing.gemm.axes[axis].output_stride, axis); });
  const contraction::SplitSum halves(problem, pairing.gemm, fastest_first, split, memory);
  Steps steps = product_steps({halves.program, halves.first, problem.target}, pairing, blocking, split, memory);
  std::ranges::move(default_steps({halves.program, halves.second, problem.target}, {}, memory),
                    std::back_inserter(steps));
  return steps;
}

bool matches(const Problem& problem) { return !problem.target.is_simt() && best_pairing(problem, {}); }

}  // namespace
}  // namespace blocked

const Template kBlocked = {"blocked", blocked::matches, blocked::search, blocked::lower};

}  // namespace kiln::templates
