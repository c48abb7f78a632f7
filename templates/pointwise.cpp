// The map and window templates, in which no thread needs another's results.

#include <algorithm>
#include <bit>

#include "templates/arrangement.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/staging.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

/// The points that make a CPU's work-group worth its start.
constexpr int64_t kPointsOnCpu = 16384;
constexpr int kMostItems = 1024;

/// The axis along which the largest input lies, if that is not the last one, along which the output does.
std::optional<std::size_t> crossing_axis(const Anchor& anchor, const std::vector<AxisTiling>& axes) {
  for (const Touch& touch : anchor.survey.touches()) {
    if (touch.bytes * 8 < anchor.survey.touches().front().bytes) break;
    std::optional<std::size_t> fastest;
    const auto stride = [&](std::size_t a) { return touch.stride(axes[a].axis.variable()); };
    for (std::size_t a = 0; a < axes.size(); ++a) {
      if (stride(a) > 0 && axes[a].cells() > 1 && (!fastest || stride(a) < stride(*fastest))) fastest = a;
    }
    if (fastest && std::any_of(axes.begin() + static_cast<int>(*fastest) + 1, axes.end(), [&](const AxisTiling& t) {
          return t.cells() > 1 && touch.stride(t.axis.variable()) > 0;
        })) {
      return fastest;
    }
  }
  return std::nullopt;
}

/// Makes a work-group's cells a rectangle, `width` of them along the output, and the rest along `across`.
bool make_rectangle(Tiling& tiling, std::size_t across, int width) {
  const auto several = [](const AxisTiling& tiled) { return tiled.cells() > 1; };
  const auto last = std::find_if(tiling.axes.rbegin(), tiling.axes.rend(), several);
  const int cells = tiling.threads * tiling.repeats;
  if (&*last == &tiling.axes[across] || cells % width != 0 || cells == width) return false;
  last->neighbours = width;
  tiling.axes[across].neighbours = cells / width;
  return true;
}

/// The axis, besides the output's fastest, on which a work-group's threads gain most by being near each other.
std::optional<std::size_t> second_axis(const Anchor& anchor, const std::vector<AxisTiling>& axes) {
  if (anchor.stages.empty()) return crossing_axis(anchor, axes);
  std::optional<std::size_t> best;
  for (std::size_t a = 0; a + 1 < axes.size(); ++a) {
    if (axes[a].cells() > 1 && axes[a].patch > (best ? axes[*best].patch : 1)) best = a;
  }
  return best;
}

/// The cell for some settings. `aligned` says whether the output's vectors are.
struct Cell {
  Cell(const Problem& problem, const Anchor& anchor, int vector_width, int patch)
      : cells(anchor, problem.target, anchor.survey.largest_store(), vector_width, false) {
    cells.grow(patch);
    aligned = cells.align();
    accesses = cells.accesses();
  }
  Cells cells;
  bool aligned;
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
  const std::optional<std::size_t> across = crossing_axis(anchor, kept.axes);
  if (const int tile = knob(knobs, "tile"); tile > 1 && across) {
    AxisTiling& output = kept.axes.back();
    AxisTiling& input = kept.axes[*across];
    output.neighbours = evenly(output.cells(), tile);
    input.neighbours = evenly(input.cells(), ceil_div(steps, tile));
    arrangement.steps = output.neighbours * input.neighbours;
    arrangement.streamed = false;
    arrangement.prefetches = true;
  }
  return arrangement;
}

/// The knobs: `patch` bounds how much a thread's cell grows for the sake of reuse; `items` is how many cells it has;
/// `tile`, unless it is 1, is the width in cells of a work-group's rectangle; with `passes` 2, an input that lies
/// across the output goes through local memory.
std::optional<Arrangement> arrange(const Problem& problem, const Anchor& anchor, const Cells& cells,
                                   const Knobs& knobs) {
  if (!problem.target.is_simt()) return arrange_on_cpu(anchor, cells, knobs);
  Arrangement arrangement{.kept = {cells.kept(), knob(knobs, "threads"), knob(knobs, "items")},
                          .reduced = {cells.reduced()},
                          .members_adjacent = false,
                          .vector_width = knob(knobs, "vector_width")};
  Tiling& kept = arrangement.kept;
  if (int64_t{kept.repeats} * Tiling{kept.axes}.items() * arrangement.reduced.items() > kMostItems) return std::nullopt;
  const std::optional<std::size_t> across = second_axis(anchor, kept.axes);
  const int tile = knob(knobs, "tile");
  const bool rectangular = tile > 1 && across && make_rectangle(kept, *across, tile);
  if (rectangular && anchor.stages.empty() && knob(knobs, "passes") > 1) {
    const auto plain = [](const AxisTiling& t) { return t.skew == 0 && (t.neighbours > 1 || t.cell_size() == 1); };
    const int64_t bytes =
        int64_t{2} * kMostStagedInputs * size_of(DType::f64) * kept.threads * kept.items() * kept.lanes();
    arrangement.staged = std::ranges::all_of(kept.axes, plain) && bytes / 4 <= problem.target.local_bytes;
  }
  return arrangement;
}

/// Threads that are launched for each one that has points.
double waste(const Tiling& tiling) {
  double cells = 1;
  for (const AxisTiling& tiled : tiling.axes) cells *= static_cast<double>(tiled.cells());
  return static_cast<double>(tiling.steps()) * tiling.threads * tiling.repeats / cells;
}

double launched(const Arrangement& arrangement) {
  return static_cast<double>(arrangement.groups()) * arrangement.threads();
}

double map_cost_on_cpu(const Anchor& anchor, const Cell& cell, const Tiling& kept) {
  const double cost = (0.1 + cell.accesses) * padding(kept.axes);
  if (!crossing_axis(anchor, kept.axes)) return cost * distance(kept.items(), 4, 0.05);
  // The cache lines of a rectangle are used up before they are evicted.
  const AxisTiling& output = kept.axes.back();
  return cost * distance(kept.items(), 8, 0.05) *
         distance(static_cast<double>(output.neighbours * output.cell_size()), 16, 0.05);
}

double map_cost(const Problem& problem, const Anchor& anchor, const Cell& cell, const Arrangement& arrangement) {
  const Tiling& kept = arrangement.kept;
  const int element_bytes = size_of(anchor.survey.touches().front().type->dtype);
  if (!problem.target.is_simt()) return map_cost_on_cpu(anchor, cell, kept);
  double cost = distance(static_cast<double>(kept.items() * kept.lanes()) * element_bytes, 32, 0.03) *
                distance(kept.threads, 256, 0.01) * (1 + 0.2 * (waste(kept) * cell.cells.padding() - 1)) *
                idleness(problem.target, launched(arrangement)) * (cell.aligned ? 1 : 1.5) *
                (1 + 0.1 * cell.accesses / element_bytes);
  if (const std::optional<std::size_t> across = crossing_axis(anchor, kept.axes)) {
    // What counts is how many consecutive bytes a subgroup reads and writes.
    const AxisTiling& input = kept.axes[*across];
    const auto output =
        std::find_if(kept.axes.rbegin(), kept.axes.rend(), [](const AxisTiling& t) { return t.cells() > 1; });
    const double width =
        static_cast<double>(input.neighbours > 1 ? output->neighbours : std::min<int64_t>(output->cells(), 32));
    const double height = arrangement.staged ? static_cast<double>(input.neighbours) : std::max(32 / width, 1.0);
    for (const double run : {width * output->cell_size(), height * input.cell_size()})
      cost *= 1 + 4 / (run * element_bytes);
    cost *= arrangement.staged ? 1.02 : 1;
  }
  return cost;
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

double window_cost(const Problem& problem, const Anchor& /*anchor*/, const Cell& cell, const Arrangement& arrangement) {
  const Tiling& kept = arrangement.kept;
  if (!problem.target.is_simt()) return window_cost_on_cpu(problem.target, cell, arrangement);
  const double instructions = 1 + 6 * cell.accesses;
  const bool rectangular = std::ranges::any_of(kept.axes, [](const AxisTiling& tiled) { return tiled.neighbours > 1; });
  return instructions * waste(kept) * cell.cells.padding() * idleness(problem.target, launched(arrangement)) *
         (cell.aligned ? 1 : 1.5) * distance(kept.threads, 128, 0.02) * (1 + cell.cells.kept_points() / 256.0) *
         (rectangular ? 1.05 : 1);
}

/// What a template tries.
struct Proposals {
  std::vector<int> patches;
  std::vector<int> items;
  double (*cost)(const Problem&, const Anchor&, const Cell&, const Arrangement&);
};

std::vector<Knobs> search(const Problem& problem, const Anchor& anchor, const Knobs& fixed,
                          const Proposals& proposals) {
  Candidates candidates(fixed, problem.target);
  const bool simt = problem.target.is_simt();
  const int natural = natural_vector_width(anchor.survey, problem.target);
  const std::vector<int> tiles = simt ? std::vector{1, 4, 8, 16, 32} : std::vector{2, 4, 16};
  for (const int vector_width : candidates.values("vector_width", {natural, natural / 2, simt ? 1 : 0})) {
    int last_points = 0;
    for (const int patch : candidates.values("patch", proposals.patches)) {
      const Cell cell(problem, anchor, vector_width, patch);
      if (std::exchange(last_points, cell.cells.points()) == cell.cells.points()) continue;
      const bool two_axes = (simt ? second_axis : crossing_axis)(anchor, cell.cells.kept()).has_value();
      const bool stageable = simt && two_axes && anchor.stages.empty() && patch == 1;
      for (const int threads : candidates.threads({256, 128, 64})) {
        for (const int items : candidates.values("items", proposals.items)) {
          for (const int tile : candidates.values("tile", two_axes ? tiles : std::vector{1})) {
            for (const int passes : candidates.values("passes", {1, stageable && tile > 1 ? 2 : 1})) {
              const Knobs knobs{{"vector_width", vector_width},
                                {"threads", threads},
                                {"patch", patch},
                                {"items", items},
                                {"tile", tile},
                                {"passes", passes}};
              const std::optional<Arrangement> arrangement = arrange(problem, anchor, cell.cells, knobs);
              if (arrangement) candidates.add(knobs, proposals.cost(problem, anchor, cell, *arrangement));
            }
          }
        }
      }
    }
  }
  return std::move(candidates).best_first();
}

Steps lower_anchor(const Problem& problem, const Anchor& anchor, const Knobs& knobs, Memory& memory) {
  const Cell cell(problem, anchor, knob(knobs, "vector_width"), knob(knobs, "patch"));
  return lower(problem, anchor, arrange(problem, anchor, cell.cells, knobs).value(), memory);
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
    .candidates =
        [](const Problem& problem, const Knobs& fixed) {
          return search(problem, pointwise_anchor(problem), fixed,
                        {{1, 4, problem.target.is_simt() ? 8 : 16}, {1, 2, 4, 8}, map_cost});
        },
    .lower = [](const Problem& problem, const Knobs& knobs,
                Memory& memory) { return lower_anchor(problem, pointwise_anchor(problem), knobs, memory); },
};

const Template kWindow = {
    .name = "window",
    .matches = matches_window,
    .candidates =
        [](const Problem& problem, const Knobs& fixed) {
          const std::vector<int> items = problem.target.is_simt() ? std::vector{1} : std::vector{1, 2, 4, 8};
          return search(problem, find_anchor(problem).value(), fixed, {{1, 2, 4, 8, 16, 64}, items, window_cost});
        },
    .lower = [](const Problem& problem, const Knobs& knobs,
                Memory& memory) { return lower_anchor(problem, find_anchor(problem).value(), knobs, memory); },
};

}  // namespace kiln::templates
