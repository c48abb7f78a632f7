#include <algorithm>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"

namespace kiln::templates {
namespace {

/// The cell for some settings.
struct Cell {
  Cell(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : cells(anchor, target, anchor.survey.largest_store(), vector_width, false) {
    cells.grow(patch);
    cells.align();
    accesses = cells.accesses();
  }
  Cells cells;
  double accesses;
};

/// A CPU's thread takes its cells in a loop, and `items` lengthens them.
std::optional<Arrangement> arrange_cells(const Anchor& anchor, Cells cells, const Knobs& knobs) {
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

double map_cost(const Anchor& anchor, const Cell& cell, const Tiling& kept) {
  const double cost = (0.1 + cell.accesses) * padding(kept.axes);
  if (!crossing_axis(anchor.survey, kept.axes)) return cost * distance(kept.items(), 4, 0.05);
  // The cache lines of a rectangle are used up before they are evicted.
  const AxisTiling& output = kept.axes.back();
  return cost * distance(kept.items(), 8, 0.05) *
         distance(static_cast<double>(output.neighbours * output.cell_size()), 16, 0.05);
}

double window_cost(const Target& target, const Cell& cell, const Arrangement& arrangement) {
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

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target), anchor_(anchor), cell_(target, anchor, vector_width, patch) {}

  int points() const { return cell_.cells.points(); }
  std::optional<Arrangement> arrange(const Knobs& knobs) const { return arrange_cells(anchor_, cell_.cells, knobs); }

  void propose(Candidates& candidates, Knobs knobs) const {
    knobs["threads"] = knobs["route"] = 1;
    const bool crosses = crossing_axis(anchor_.survey, cell_.cells.kept()).has_value();
    for (const int items : candidates.values("items", {1, 2, 4, 8})) {
      for (const int tile : candidates.values("tile", crosses ? std::vector{2, 4, 16} : std::vector{1})) {
        knobs["items"] = items;
        knobs["tile"] = tile;
        const std::optional<Arrangement> arrangement = arrange(knobs);
        if (!arrangement) continue;
        candidates.add(knobs, anchor_.stages.empty() ? map_cost(anchor_, cell_, arrangement->kept)
                                                     : window_cost(target_, cell_, *arrangement));
      }
    }
  }

 private:
  const Target& target_;
  const Anchor& anchor_;
  Cell cell_;
};

std::vector<Knobs> search(const Target& target, const Anchor& anchor, const Knobs& fixed) {
  const int natural = natural_vector_width(anchor.survey, target);
  return search_cells<Options>(target, anchor, fixed, {natural, natural / 2},
                               anchor.stages.empty() ? std::vector{1, 4, 16} : std::vector{1, 2, 4, 8, 16, 64});
}

}  // namespace

const Arranger kCpuPointwise = {search, arrange_as_set<Options>};

}  // namespace kiln::templates
