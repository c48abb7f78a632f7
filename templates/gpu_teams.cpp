#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/subtotals.h"
#include "templates/team_model.h"

namespace kiln::templates {
namespace {

/// The value of the knob `prefetch`: for each processor, how much lies between what it reads and what it asks for.
constexpr int kKibibytesAhead = 32;
/// Gives each thread the same bands in every trip: some bands go to neighbouring runs of threads, and each thread has
/// the rest in its cell. A run is long enough to read whole lines of memory.
void deal_by_bands(const Anchor& anchor, Tiling& row) {
  constexpr int kShortestRun = 8;
  constexpr double kMergeCost = 0.02;
  const auto bands =
      std::ranges::find_if(row.axes, [&](const AxisTiling& tiled) { return anchor.total.uses(tiled.axis.variable()); });
  if (bands == row.axes.end() || bands->cell_size() > 1 || anchor.total.uses(row.axes.back().axis.variable())) return;
  const int64_t count = bands->axis.extent;
  const auto cost = [&](int runs) {
    const int64_t each = ceil_div(count, runs);
    return static_cast<double>(each * runs) / static_cast<double>(count) + kMergeCost * static_cast<double>(each);
  };
  int best = 1;
  for (int runs = 2; runs * kShortestRun <= row.threads; runs *= 2) best = cost(runs) < cost(best) ? runs : best;
  bands->patch = static_cast<int>(std::min<int64_t>(ceil_div(count, best), kMostItems));
  bands->neighbours = best;
  row.axes.back().neighbours = row.threads / best;
  row.repeats = static_cast<int>(ceil_div(row.repeats, bands->patch));
}

Cells shaped_cells(const Target& target, const Anchor& anchor, int vector_width, int patch) {
  Cells cells(anchor, target, anchor.lead(), vector_width, true);
  cells.grow(patch);
  cells.align();
  return cells;
}

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target),
        anchor_(anchor),
        cells_(shaped_cells(target, anchor, vector_width, patch)),
        model_(target, anchor, cells_) {}

  int points() const { return cells_.points(); }

  std::optional<Arrangement> arrange(const Knobs& knobs) const {
    const int threads = knob(knobs, "threads");
    const int team = knob(knobs, "team");
    if (!std::has_single_bit(static_cast<unsigned>(team)) || threads % team != 0) return std::nullopt;
    Arrangement arrangement{.kept = {cells_.kept(), threads / team},
                            .reduced = {cells_.reduced(), team},
                            .members_adjacent = cells_.lanes_reduce(),
                            .vector_width = knob(knobs, "vector_width"),
                            .parts = knob(knobs, "parts")};
    Tiling& row = arrangement.reduced;
    row.repeats = knob(knobs, "items");
    if (!anchor_.totals.empty() && !anchor_.sums_columns()) deal_by_bands(anchor_, row);
    const int wanted =
        std::exchange(row.repeats, static_cast<int>(std::min<int64_t>(row.repeats, ceil_div(row.cells(), team))));
    // What a short row has no use for goes to further rows.
    if (anchor_.totals.empty() && cells_.lanes_reduce())
      arrangement.kept.repeats = static_cast<int>(std::min<int64_t>(wanted / row.repeats, arrangement.kept.steps()));
    if (int64_t{arrangement.kept.items()} * arrangement.reduced.items() > kMostItems) return std::nullopt;
    arrangement.parts = ceil_div(arrangement.reduced.steps(), arrangement.trips().total());
    if (knob(knobs, "exchange") > static_cast<int>(Exchange::cluster)) return std::nullopt;
    if (arrangement.parts > 1) arrangement.exchange = static_cast<Exchange>(knob(knobs, "exchange"));
    arrangement.staged = knob(knobs, "route") == kThroughLocalMemory && spreads() && arrangement.is_one_kernel();
    if (arrangement.staged ? model_.resident_groups(arrangement) == 0
                           : model_.merging_bytes(arrangement) > target_.local_bytes)
      return std::nullopt;
    if (arrangement.exchange == Exchange::cluster && arrangement.parts > target_.max_cluster()) return std::nullopt;
    if (arrangement.staged || arrangement.exchange == Exchange::grid)
      arrangement.resident_groups = model_.resident_groups(arrangement);
    if (arrangement.exchange == Exchange::grid && !fit_grid(arrangement)) return std::nullopt;
    if (!anchor_.totals.empty() && !fit_totals(arrangement)) return std::nullopt;
    if (const int64_t ahead = knob(knobs, "prefetch"); ahead > 1 && model_.can_prefetch(arrangement))
      arrangement.steps_ahead =
          ceil_div((ahead << 10) * target_.processors, model_.part_bytes(arrangement) * arrangement.parts);
    return arrangement;
  }

  void propose(Candidates& candidates, Knobs knobs) const {
    const int64_t row_cells = Tiling{cells_.reduced()}.cells();
    for (const int threads : candidates.threads(proposed_threads())) {
      std::vector<int> teams;
      for (int team = 1; threads % team == 0 && team < 2 * row_cells; team *= 2) {
        if (is_promising(threads, team, row_cells)) teams.push_back(team);
      }
      for (const int team : candidates.values("team", teams)) {
        for (const int items : candidates.values("items", proposed_items(team, row_cells))) {
          knobs["threads"] = threads;
          knobs["team"] = team;
          knobs["items"] = items;
          propose_splits(candidates, knobs);
        }
      }
    }
  }

 private:
  bool spreads() const { return anchor_.spreads(); }
  int element_bytes() const { return size_of(anchor_.lead().type->dtype); }
  std::vector<int> proposed_threads() const {
    std::vector<int> threads = {128, 256, 512, 1024};
    // Rows that lie side by side and are few fill a work-group best if it takes them all.
    const int64_t rows = Tiling{cells_.kept()}.cells();
    if (!cells_.lanes_reduce() && rows < 256)
      threads.push_back(static_cast<int>(rows * std::bit_floor<std::uint64_t>(256 / rows)));
    return threads;
  }

  /// A whole row if that fits in registers, shares of a longer one, and several rows if they are tiny.
  std::vector<int> proposed_items(int team, int64_t row_cells) const {
    const auto for_points = [&](int count) { return std::max(count / points(), 1); };
    const int64_t all = ceil_div(row_cells, team);
    std::vector<int> counts = {all * points() <= (team >= 512 ? 104 : 96) ? static_cast<int>(all) : 0};
    for (const int count : {16, 32, 64}) counts.push_back(static_cast<int>(std::min<int64_t>(for_points(count), all)));
    // Rows that overlap stay in their own type.
    if (spreads() && element_bytes() < 4 && all * points() > 1024) counts.push_back(for_points(128));
    if (cells_.lanes_reduce() && all == 1 && row_cells * points() <= 16) counts.push_back(for_points(8));
    return counts;
  }

  /// Keeps the search short: a long row that lies along the lanes takes a whole work-group.
  bool is_promising(int threads, int team, int64_t row_cells) const {
    const bool largest = threads % (2 * team) != 0 || team >= row_cells;
    return largest || (cells_.lanes_reduce() ? row_cells <= int64_t{team} * 32 : threads / team <= 256);
  }

  /// Tries no split, as many parts as fill the device, as many as leave each few trips, and clusters.
  void propose_splits(Candidates& candidates, Knobs knobs) const {
    knobs["parts"] = knobs["exchange"] = knobs["route"] = knobs["prefetch"] = 1;
    const std::optional<Arrangement> whole = arrange(knobs);
    if (!whole) return;
    const int64_t steps = whole->reduced.steps();
    const int64_t wave = int64_t{target_.processors} * target_.resident_threads / whole->threads();
    std::vector<int> splits = {1};
    for (const int64_t groups : {wave / 4, wave / 2, 2 * wave})
      splits.push_back(static_cast<int>(std::min(groups / whole->kept.steps(), steps / 2)));
    const bool may_wait = (target_.cooperative || target_.max_cluster() > 1) && spreads();
    for (const int64_t count :
         {may_wait ? steps : 1, may_wait ? ceil_div(steps, 2) : 1, may_wait ? ceil_div(steps, 4) : 1,
          int64_t{target_.max_cluster()}, int64_t{target_.max_cluster() / 2}, int64_t{target_.max_cluster() / 4}}) {
      if (count <= std::min(steps, wave)) splits.push_back(static_cast<int>(count));
    }
    for (const int parts : candidates.values("parts", splits)) {
      const bool in_cluster = parts > 1 && parts <= target_.max_cluster();
      for (const int exchange :
           candidates.values("exchange", {in_cluster ? 3 : 1, parts > 1 && may_wait && !in_cluster ? 2 : 0})) {
        const bool may_hold = spreads() && (exchange == 2 || (steps > parts && (parts == 1 || exchange != 1)));
        for (const int route : candidates.values("route", {1, may_hold ? kThroughLocalMemory : 1})) {
          knobs["parts"] = parts;
          knobs["exchange"] = exchange;
          knobs["route"] = route;
          const std::optional<Arrangement> arrangement = arrange(knobs);
          if (!arrangement) continue;
          knobs["prefetch"] =
              candidates.values("prefetch", {model_.is_starved(*arrangement) ? kKibibytesAhead : 1}).front();
          candidates.add(knobs, model_.cost(*arrangement));
        }
      }
    }
  }

  /// Sizes a resident grid, so that rows that are read again stay in the cache. False if not even one row fits.
  bool fit_grid(Arrangement& arrangement) const {
    arrangement.rows_in_flight = int64_t{arrangement.resident_groups} * target_.processors / arrangement.parts;
    if (!target_.cooperative || arrangement.rows_in_flight == 0) return false;
    if (arrangement.trips().total() == 1 || arrangement.staged) return true;
    const auto cached =
        static_cast<int64_t>(TeamModel::kCacheBytes * target_.processors) / model_.part_bytes(arrangement);
    arrangement.rows_in_flight = std::clamp<int64_t>(cached / arrangement.parts, 1, arrangement.rows_in_flight);
    return true;
  }

  /// Sums of columns stay in registers, in as many work-groups as are resident at once. False if they do not fit.
  bool fit_totals(Arrangement& arrangement) const {
    if ((spreads() && !cells_.lanes_reduce()) || !can_make_subtotals(anchor_, arrangement)) return false;
    if (!anchor_.sums_columns()) return true;
    arrangement.resident_groups = model_.resident_groups(arrangement);
    if (arrangement.trips().total() > 1 || arrangement.resident_groups == 0) return false;
    const int64_t steps = arrangement.kept.steps();
    const int64_t wave = int64_t{arrangement.resident_groups} * target_.processors;
    arrangement.takes_turns = true;
    // The sums leave room for few rows at a time, and memory is idle while each waits for its stages.
    const int64_t bytes_for_stage =
        arrangement.resident_groups * model_.part_bytes(arrangement) / std::max<int64_t>(std::ssize(anchor_.stages), 1);
    const bool asks_ahead = target_.backend == Backend::ptx && bytes_for_stage < 28 << 10;
    arrangement.steps = ceil_div(steps, wave * ceil_div(steps, wave * kMostSummedSteps));
    if (asks_ahead && steps > wave) arrangement.steps_ahead = arrangement.groups();
    return !model_.spills(arrangement);
  }

  const Target& target_;
  const Anchor& anchor_;
  Cells cells_;
  TeamModel model_;
};

std::vector<Knobs> search(const Target& target, const Anchor& anchor, const Knobs& fixed) {
  const int natural = natural_vector_width(anchor.survey, target);
  const bool reuses = anchor.spread_stores.empty();
  return search_cells<Options>(target, anchor, fixed, {natural, natural / 2, reuses ? natural / 4 : 0},
                               reuses ? std::vector{1, 4, 16} : std::vector{1});
}

}  // namespace

const Arranger kGpuTeams = {search, arrange_as_set<Options>};

}  // namespace kiln::templates
