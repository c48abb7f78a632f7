#include <algorithm>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/emitter.h"

namespace kiln::templates {
namespace {

constexpr int kWidestVector = 16;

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

/// Gives each work-group a rectangle of about `cells` cells, `width` of them along the output if the input is as long.
void take_rectangles(Arrangement& arrangement, AxisTiling& input, int64_t cells, int64_t width) {
  AxisTiling& output = arrangement.kept.axes.back();
  input.neighbours = evenly(input.cells(), ceil_div(cells, std::min(width, output.cells())));
  // An input is turned in squares.
  if (arrangement.staged) input.neighbours = round_up(input.neighbours, std::min<int64_t>(output.lanes, input.cells()));
  output.neighbours = evenly(output.cells(), ceil_div(cells, input.neighbours));
  arrangement.steps = output.neighbours * input.neighbours;
}

/// A CPU's thread takes its cells in a loop, and `items` lengthens them.
std::optional<Arrangement> arrange_cells(const Anchor& anchor, Cells cells, const Knobs& knobs) {
  cells.lengthen(knob(knobs, "items"));
  cells.order_taps();
  Arrangement arrangement{.kept = {cells.kept()},
                          .reduced = {cells.reduced()},
                          .vector_width = knob(knobs, "vector_width"),
                          .streamed = knob(knobs, "stores") == kPastCaches && cells.streams(),
                          .lines_ahead = knob(knobs, "prefetch")};
  Tiling& kept = arrangement.kept;
  if (int64_t{kept.items()} * arrangement.reduced.items() > kMostItems) return std::nullopt;
  const int64_t steps = ceil_div(kPointsOnCpu, cells.points() * arrangement.reduced.steps());
  arrangement.steps = evenly(kept.steps(), steps);
  const std::optional<std::size_t> across = crossing_axis(anchor.survey, kept.axes);
  if (!across || knob(knobs, "tile") == 1) return arrangement;
  arrangement.staged = knob(knobs, "route") == kThroughLocalMemory && anchor.stages.empty();
  arrangement.streamed = arrangement.streamed && arrangement.staged;
  if (arrangement.staged) {
    for (AxisTiling& tiled : kept.axes) tiled.skew = {};
  }
  take_rectangles(arrangement, kept.axes[*across], arrangement.staged ? 2 * steps : steps, knob(knobs, "tile"));
  return arrangement;
}

/// Whether cells write several runs within a page, which a processor cannot follow to fetch ahead.
bool has_close_runs(const Touch& output, const std::vector<AxisTiling>& axes) {
  constexpr double kPageBytes = 4096;
  return axes.back().cells() > 1 && std::any_of(axes.begin(), axes.end() - 1, [&](const AxisTiling& tiled) {
           return tiled.patch > 1 && output.stride(tiled.axis.variable()) * size_of(output.type->dtype) <= kPageBytes;
         });
}

/// Beside a large output, the tensors that stay in the first cache cost little, and the order of the writes counts.
double map_accesses(const Anchor& anchor, const Cell& cell) {
  constexpr double kFirstCacheBytes = 32 << 10;
  constexpr double kInCache = 0.25;
  constexpr double kOutOfOrder = 1.5;
  const Touch& output = anchor.survey.largest_store();
  if (output.bytes < kLeastStreamedBytes) return cell.accesses;
  double total = 0;
  for (auto touch = anchor.survey.touches().begin(); const double accesses : cell.cells.accesses_by_touch())
    total += accesses * (touch++->bytes <= kFirstCacheBytes ? kInCache : 1);
  const bool is_slow = cell.cells.outgrows_caches() ? !cell.cells.streams() : has_close_runs(output, cell.cells.kept());
  return total * (is_slow ? kOutOfOrder : 1);
}

double map_cost(const Target& target, const Anchor& anchor, const Cell& cell, const Arrangement& arrangement) {
  constexpr double kCostlyInstructions = 12;
  constexpr double kSecondCacheBytes = 256 << 10;
  const Tiling& kept = arrangement.kept;
  const int natural = natural_vector_width(anchor.survey, target);
  // The registers of one wide vector take a math function side by side, even one that branches. More than four spill.
  const bool is_costly = anchor.survey.instructions() > kCostlyInstructions;
  const int lanes = is_costly ? kWidestVector : natural;
  const double cost = padding(kept.axes) * distance(kept.lanes(), lanes, 0.1);
  const double length = distance(kept.items() * kept.lanes(), (is_costly ? 4 : 8) * natural, 0.05);
  if (!crossing_axis(anchor.survey, kept.axes)) return cost * (0.1 + map_accesses(anchor, cell)) * length;
  const auto run = static_cast<double>(kept.axes.back().neighbours * kept.axes.back().cell_size());
  if (arrangement.staged) {
    const auto accesses = static_cast<double>(anchor.survey.large_touches().size()) / std::min(kept.lanes(), lanes);
    const double detour = anchor.survey.largest_store().bytes > kSecondCacheBytes ? 0.6 : 1.5;
    return cost * (0.1 + accesses) * detour * length * distance(run, 128, 0.05);
  }
  // The cache lines of a rectangle are used up before they are evicted.
  return cost * (0.1 + cell.accesses) * distance(kept.items(), 8, 0.05) * distance(run, 16, 0.05);
}

/// Whether each term calls a math function that it shares with no other.
bool has_costly_terms(const Anchor& anchor) {
  constexpr int kLeastCost = 8;
  return std::ranges::any_of(anchor.stages.front().reductions, [](const ir::Reduce& reduce) {
    return std::ranges::any_of(ir::post_order({&reduce.term, 1}), [&](const ir::Expr& node) {
      const auto* apply = node.as<ir::Apply>();
      return apply != nullptr && is_real(node.type()) && ir::info(apply->op).cost >= kLeastCost &&
             node.free_variables() == reduce.term.free_variables();
    });
  });
}

/// The share of a row's cells that work out masks for its edges. Those of a row that is one cell are constants.
double edge_share(const Anchor& anchor, const Tiling& kept) {
  if (kept.axes.empty() || kept.axes.back().cells() == 1) return 0;
  const AxisTiling& row = kept.axes.back();
  const auto is_edge = [&](const ir::Condition& test) { return test.index().uses(row.axis.variable()); };
  return std::ranges::any_of(anchor.survey.tests(), is_edge) ? 2.0 / static_cast<double>(row.cells()) : 0;
}

double window_cost(const Target& target, const Anchor& anchor, const Cell& cell, const Arrangement& arrangement) {
  const Tiling& kept = arrangement.kept;
  const int sums = kept.items();
  const int terms = sums * arrangement.reduced.items();
  const bool spills = sums * 4 > target.register_bytes / target.vector_bytes * 3;
  const double run = kept.axes.empty() ? 1 : kept.axes.back().cell_size();
  // The functions of a cell's terms run side by side, and more than a dozen spill.
  const double crowding = has_costly_terms(anchor) ? std::max(terms / 12.0, 1.0) : 1;
  // Fewer than eight sums leave multiply-adds waiting for each other, and short runs of memory are slow to fetch.
  return (1.0 / kept.lanes() + cell.accesses) * padding(kept.axes) * padding(arrangement.reduced.axes) *
         distance(std::min(sums, 8), 8, 0.15) *
         (1 + 0.5 * kept.lanes() / run / static_cast<double>(arrangement.reduced.steps())) * (1 + terms / 400.0) *
         (spills ? 2 : 1) * crowding * (1 + 0.5 * edge_share(anchor, kept));
}

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target), anchor_(anchor), cell_(target, anchor, vector_width, patch) {}

  int points() const { return cell_.cells.points(); }
  std::optional<Arrangement> arrange(const Knobs& knobs) const { return arrange_cells(anchor_, cell_.cells, knobs); }

  void propose(Candidates& candidates, Knobs knobs) const {
    const bool is_map = anchor_.stages.empty();
    const bool crosses = crossing_axis(anchor_.survey, cell_.cells.kept()).has_value();
    const bool may_stage = crosses && is_map && knobs["patch"] == 1;
    knobs["threads"] = 1;
    knobs["route"] = candidates.choice("route", may_stage);
    knobs["stores"] = candidates.choice("stores", should_stream());
    knobs["prefetch"] = candidates.values("prefetch", {may_stage ? 1 : lines_ahead(crosses)}).front();
    for (const int items : candidates.values("items", {1, 2, 4, 8})) {
      for (const int tile : candidates.values("tile", crosses ? std::vector{2, 4, 16} : std::vector{1})) {
        knobs["items"] = items;
        knobs["tile"] = tile;
        const std::optional<Arrangement> arrangement = arrange(knobs);
        if (!arrangement) continue;
        candidates.add(knobs, is_map ? map_cost(target_, anchor_, cell_, *arrangement)
                                     : window_cost(target_, anchor_, cell_, *arrangement));
      }
    }
  }

 private:
  /// A window's several runs of output are often slow to stream, and spilled registers wait behind streamed stores.
  bool should_stream() const {
    constexpr double kSpillingInstructions = 40;
    return anchor_.stages.empty() && cell_.cells.outgrows_caches() &&
           anchor_.survey.instructions() < kSpillingInstructions;
  }

  int lines_ahead(bool crosses) const {
    if (crosses || Tiling{cell_.cells.reduced()}.steps() > 1) return kLinesAheadOfShortRuns;
    return should_stream() && !anchor_.survey.has_guards() ? kLinesAheadOfMemory : 1;
  }

  const Target& target_;
  const Anchor& anchor_;
  Cell cell_;
};

std::vector<Knobs> search(const Target& target, const Anchor& anchor, const Knobs& fixed) {
  const int natural = natural_vector_width(anchor.survey, target);
  return search_cells<Options>(target, anchor, fixed, {natural, anchor.stages.empty() ? kWidestVector : 0, natural / 2},
                               anchor.stages.empty() ? std::vector{1, 4, 16} : std::vector{1, 2, 4, 8, 16, 64});
}

}  // namespace

const Arranger kCpuPointwise = {search, arrange_as_set<Options>};

}  // namespace kiln::templates
