// The map and window templates, in which no thread needs another's results.

#include <algorithm>
#include <utility>

#include "templates/arrangement.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/gpu.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

/// The points that make a CPU's work-group worth its start.
constexpr int64_t kPointsOnCpu = 16384;
constexpr int kMostItems = 1024;

/// The cell for some settings.
struct Cell {
  Cell(const Problem& problem, const Anchor& anchor, int vector_width, int patch)
      : cells(anchor, problem.target, anchor.survey.largest_store(), vector_width, false) {
    cells.grow(patch);
    cells.align();
    accesses = cells.accesses();
  }
  Cells cells;
  double accesses;
};

/// A CPU's thread takes its cells in a loop, and `items` lengthens them.
std::optional<Arrangement> arrange_on_cpu(const Anchor& anchor, Cells cells, const Knobs& knobs) {
  cells.lengthen(knob(knobs, "items"));
  Arrangement arrangement{.kept = {cells.kept()},
                          .reduced = {cells.reduced()},
                          .vector_width = knob(knobs, "vector_width"),
                          .streamed = cells.streams()};
  Tiling& kept = arrangement.kept;
  if (int64_t{kept.items()} * arrangement.reduced.items() > kMostItems) return std::nullopt;
  arrangement.prefetches = arrangement.reduced.steps() > 1;
  const auto evenly = [](int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); };
  const int64_t steps = ceil_div(kPointsOnCpu, cells.points() * arrangement.reduced.steps());
  arrangement.steps = evenly(kept.steps(), steps);
  const std::optional<std::size_t> across = crossing_axis(anchor.survey, kept.axes);
  if (const int tile = knob(knobs, "tile"); tile > 1 && across) {
    AxisTiling& output = kept.axes.back();
    AxisTiling& input = kept.axes[*across];
    input.neighbours = evenly(input.cells(), ceil_div(steps, tile));
    output.neighbours = evenly(output.cells(), std::max<int64_t>(tile, steps / input.neighbours));
    arrangement.steps = output.neighbours * input.neighbours;
    arrangement.streamed = false;
    arrangement.prefetches = true;
  }
  return arrangement;
}

double map_cost_on_cpu(const Anchor& anchor, const Cell& cell, const Tiling& kept) {
  const double cost = (0.1 + cell.accesses) * padding(kept.axes);
  if (!crossing_axis(anchor.survey, kept.axes)) return cost * distance(kept.items(), 4, 0.05);
  // The cache lines of a rectangle are used up before they are evicted.
  const AxisTiling& output = kept.axes.back();
  return cost * distance(kept.items(), 8, 0.05) *
         distance(static_cast<double>(output.neighbours * output.cell_size()), 16, 0.05);
}

double window_cost_on_cpu(const Target& target, const Cell& cell, const Arrangement& arrangement) {
  const Tiling& kept = arrangement.kept;
  const int sums = kept.items();
  const int terms = sums * arrangement.reduced.items();
  const bool spills = sums * 4 > target.register_bytes / target.vector_bytes * 3;
  const double run = kept.axes.empty() ? 1 : kept.axes.back().cell_size();
  // Fewer than eight sums leave multiply-adds waiting for each other, and short runs of memory are slow to fetch.
  return (1.0 / kept.lanes() + cell.accesses) * padding(kept.axes) * padding(arrangement.reduced.axes) *
         distance(std::min(sums, 8), 8, 0.15) *
         (1 + 2.0 * kept.lanes() / run / static_cast<double>(arrangement.reduced.steps())) * (1 + terms / 1024.0) *
         (spills ? 2 : 1);
}

std::vector<Knobs> search(const Problem& problem, const Anchor& anchor, const Knobs& fixed) {
  if (problem.target.is_simt()) return pointwise_candidates_on_gpu(problem.target, anchor, fixed);
  Candidates candidates(fixed, problem.target);
  const bool is_map = anchor.stages.empty();
  const int natural = natural_vector_width(anchor.survey, problem.target);
  for (const int vector_width : candidates.values("vector_width", {natural, natural / 2})) {
    int last_points = 0;
    for (const int patch :
         candidates.values("patch", is_map ? std::vector{1, 4, 16} : std::vector{1, 2, 4, 8, 16, 64})) {
      const Cell cell(problem, anchor, vector_width, patch);
      if (std::exchange(last_points, cell.cells.points()) == cell.cells.points()) continue;
      const bool crosses = crossing_axis(anchor.survey, cell.cells.kept()).has_value();
      for (const int items : candidates.values("items", {1, 2, 4, 8})) {
        for (const int tile : candidates.values("tile", crosses ? std::vector{2, 4, 16} : std::vector{1})) {
          const Knobs knobs{{"vector_width", vector_width},
                            {"threads", 1},
                            {"patch", patch},
                            {"items", items},
                            {"tile", tile},
                            {"route", 1}};
          const std::optional<Arrangement> arrangement = arrange_on_cpu(anchor, cell.cells, knobs);
          if (!arrangement) continue;
          candidates.add(knobs, is_map ? map_cost_on_cpu(anchor, cell, arrangement->kept)
                                       : window_cost_on_cpu(problem.target, cell, *arrangement));
        }
      }
    }
  }
  return std::move(candidates).best_first();
}

Steps lower_anchor(const Problem& problem, const Anchor& anchor, const Knobs& knobs, Memory& memory) {
  if (problem.target.is_simt())
    return lower(problem, anchor, arrange_pointwise_on_gpu(problem.target, anchor, knobs), memory);
  const Cell cell(problem, anchor, knob(knobs, "vector_width"), knob(knobs, "patch"));
  return lower(problem, anchor, arrange_on_cpu(anchor, cell.cells, knobs).value(), memory);
}

/// A row that is overwritten must be read whole first, which threads that each go their own way cannot ensure.
bool matches_map(const Problem& problem) {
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

}  // namespace

const Template kMap = {
    .name = "map",
    .matches = matches_map,
    .candidates = [](const Problem& problem,
                     const Knobs& fixed) { return search(problem, pointwise_anchor(problem), fixed); },
    .lower = [](const Problem& problem, const Knobs& knobs,
                Memory& memory) { return lower_anchor(problem, pointwise_anchor(problem), knobs, memory); },
};

const Template kWindow = {
    .name = "window",
    .matches = matches_window,
    .candidates = [](const Problem& problem,
                     const Knobs& fixed) { return search(problem, find_anchor(problem).value(), fixed); },
    .lower = [](const Problem& problem, const Knobs& knobs,
                Memory& memory) { return lower_anchor(problem, find_anchor(problem).value(), knobs, memory); },
};

}  // namespace kiln::templates
