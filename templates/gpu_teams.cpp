#include <algorithm>
#include <bit>
#include <cmath>

#include "templates/arranger.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/subtotals.h"

namespace kiln::templates {
namespace {

/// The registers that a thread needs besides its points.
constexpr int kWorkingRegisters = 28;
constexpr int kRegistersPerInput = 8;
/// A thread that needs more than this may spill them.
constexpr int kMostRegisters = 200;
/// How many a compiler can save without spilling, where a work-group would not fit at all otherwise.
constexpr int kSpareRegisters = 10;
/// The value of the knob `prefetch`: for each processor, how much lies between what it reads and what it asks for.
constexpr int kKibibytesAhead = 32;
/// What a GPU's caches keep between two passes, for each processor.
constexpr double kCacheBytes = 160 << 10;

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

/// The arrangements that share one shape of cell.
class Options {
 public:
  Options(const Target& target, const Anchor& anchor, int vector_width, int patch)
      : target_(target), anchor_(anchor), cells_(anchor, target, anchor.lead(), vector_width, true) {
    cells_.grow(patch);
    cells_.align();
    work_ = (4 + 6 * cells_.accesses()) * cells_.padding();
    // A compiler keeps the inputs instead, if they are fewer.
    held_ = std::max(std::min(anchor.shared_values(), static_cast<int>(row_inputs(anchor).size())), 1);
  }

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
    arrangement.staged = knob(knobs, "route") == kThroughLocalMemory && spreads() && is_one_kernel(arrangement);
    if (arrangement.staged ? resident_groups(arrangement) == 0 : merging_bytes(arrangement) > target_.local_bytes)
      return std::nullopt;
    if (arrangement.exchange == Exchange::cluster && arrangement.parts > target_.max_cluster()) return std::nullopt;
    if (arrangement.staged || arrangement.exchange == Exchange::grid)
      arrangement.resident_groups = resident_groups(arrangement);
    if (arrangement.exchange == Exchange::grid && !fit_grid(arrangement)) return std::nullopt;
    if (!anchor_.totals.empty() && !fit_totals(arrangement)) return std::nullopt;
    if (const int64_t ahead = knob(knobs, "prefetch"); ahead > 1 && can_prefetch(arrangement))
      arrangement.steps_ahead =
          ceil_div((ahead << 10) * target_.processors, part_bytes(arrangement) * arrangement.parts);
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
  static bool is_one_kernel(const Arrangement& arrangement) {
    return arrangement.parts == 1 || arrangement.exchange != Exchange::kernels;
  }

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
          knobs["prefetch"] = candidates.values("prefetch", {is_starved(*arrangement) ? kKibibytesAhead : 1}).front();
          candidates.add(knobs, cost(*arrangement));
        }
      }
    }
  }

  /// The rows that each team of a resident grid takes.
  static double rounds(const Arrangement& arrangement) {
    return static_cast<double>(ceil_div(arrangement.kept.steps(), arrangement.rows_in_flight));
  }

  bool can_prefetch(const Arrangement& arrangement) const {
    return target_.backend == Backend::ptx && spreads() && is_one_kernel(arrangement) && !anchor_.sums_columns() &&
           !arrangement.overlaps_rows();
  }

  /// Whether a processor has too few rows or threads to keep memory busy while it computes.
  bool is_starved(const Arrangement& arrangement) const {
    if (!can_prefetch(arrangement)) return false;
    if (arrangement.exchange == Exchange::grid) return cells_.kept_points() > 1 || rounds(arrangement) <= 2;
    const int resident = resident_groups(arrangement);
    return resident == 1 || arrangement.staged ||
           (resident * arrangement.threads() <= 768 && resident * part_bytes(arrangement) <= 80 << 10);
  }

  int registers(const Arrangement& arrangement) const {
    if (arrangement.overlaps_rows())
      return 2 * kWorkingRegisters + static_cast<int>(part_bytes(arrangement) / arrangement.threads() / 4);
    const int states = arrangement.kept.items() * arrangement.kept.lanes() * (spreads() ? 5 : 1);
    // A column also has its sums, and an operand such as a scale.
    const int each = held_ + (anchor_.sums_columns() ? static_cast<int>(anchor_.totals.size()) + 1 : 0);
    return (anchor_.sums_columns() ? kWorkingRegisters / 2 - 2 : kWorkingRegisters) + (held_ - 1) * kRegistersPerInput +
           (arrangement.points_in_trip() * each + states) * size_of(ir::computing_type(anchor_.lead().type->dtype)) / 4;
  }

  int64_t part_bytes(const Arrangement& arrangement) const {
    int64_t bytes = 0;
    for (const Touch* input : row_inputs(anchor_)) bytes += arrangement.points_in_group() * size_of(input->type->dtype);
    return std::max<int64_t>(bytes, 1);
  }

  int64_t merging_bytes(const Arrangement& arrangement) const {
    const Tiling& kept = arrangement.kept;
    const bool deals = arrangement.deals_lanes();
    // The parts of a row are merged by the same team, in local memory of their own.
    const int merges = arrangement.parts > 1 ? 2 : 1;
    int64_t bytes = subtotal_bytes(target_, anchor_, arrangement);
    for (const Stage& stage : anchor_.stages) {
      for (const ir::Reduce& reduce : stage.reductions) {
        bytes += merges * arrangement.merging_team().local_bytes(target_, arrangement.threads(), reduce, kept.items(),
                                                                 deals ? 1 : kept.lanes());
        if (deals) bytes += dealing_bytes(reduce, arrangement.team(), kept.lanes());
      }
    }
    return bytes;
  }

  int resident_groups(const Arrangement& arrangement) const {
    const int threads = arrangement.threads();
    const auto fitting = [&](int each) {
      return kRegisterFile / (round_up(each, 8) * round_up(threads, target_.subgroup_size));
    };
    const int needed = registers(arrangement);
    const int64_t by_registers = std::max(fitting(needed), std::min<int64_t>(fitting(needed - kSpareRegisters), 1));
    const int64_t local =
        (arrangement.staged ? part_bytes(arrangement) : 0) + merging_bytes(arrangement) + kReservedLocalBytes;
    return static_cast<int>(
        std::min<int64_t>({by_registers, target_.resident_threads / threads, target_.local_bytes / local, 16}));
  }

  /// Sizes a resident grid, so that rows that are read again stay in the cache. False if not even one row fits.
  bool fit_grid(Arrangement& arrangement) const {
    arrangement.rows_in_flight = int64_t{arrangement.resident_groups} * target_.processors / arrangement.parts;
    if (!target_.cooperative || arrangement.rows_in_flight == 0) return false;
    if (arrangement.trips().total() == 1 || arrangement.staged) return true;
    const auto cached = static_cast<int64_t>(kCacheBytes * target_.processors) / part_bytes(arrangement);
    arrangement.rows_in_flight = std::clamp<int64_t>(cached / arrangement.parts, 1, arrangement.rows_in_flight);
    return true;
  }

  /// Sums of columns stay in registers, in as many work-groups as are resident at once. False if they do not fit.
  bool fit_totals(Arrangement& arrangement) const {
    if ((spreads() && !cells_.lanes_reduce()) || !can_make_subtotals(anchor_, arrangement)) return false;
    if (!anchor_.sums_columns()) return true;
    arrangement.resident_groups = resident_groups(arrangement);
    if (arrangement.trips().total() > 1 || arrangement.resident_groups == 0) return false;
    const int64_t steps = arrangement.kept.steps();
    const int64_t wave = int64_t{arrangement.resident_groups} * target_.processors;
    arrangement.takes_turns = true;
    // The sums leave room for few rows at a time, and memory is idle while each waits for its stages.
    const int64_t bytes_for_stage =
        arrangement.resident_groups * part_bytes(arrangement) / std::max<int64_t>(std::ssize(anchor_.stages), 1);
    const bool asks_ahead = target_.backend == Backend::ptx && bytes_for_stage < 28 << 10;
    arrangement.steps = ceil_div(steps, wave * ceil_div(steps, wave * kMostSummedSteps));
    if (asks_ahead && steps > wave) arrangement.steps_ahead = arrangement.groups();
    return registers(arrangement) <= kMostRegisters;
  }

  int64_t groups_at_once(const Arrangement& arrangement) const {
    const bool is_grid = arrangement.exchange == Exchange::grid;
    return is_grid ? std::min(arrangement.groups(), arrangement.rows_in_flight * arrangement.parts)
                   : arrangement.groups();
  }

  /// How much longer than one read and one write it takes to go over rows once for each stage, and once more to store.
  double passes_cost(const Arrangement& arrangement) const {
    const auto stages = static_cast<double>(anchor_.stages.size());
    const int resident = resident_groups(arrangement);
    if (resident == 0 || registers(arrangement) > kMostRegisters) return 4;
    if (!is_one_kernel(arrangement)) return 1 + 0.6 * stages;
    // While a work-group merges or waits, memory is busy only with what the others on its processor ask for.
    const double bytes_on_chip = static_cast<double>(resident * part_bytes(arrangement));
    const double waits =
        arrangement.parts == 1
            ? 0
            : (arrangement.exchange == Exchange::grid ? 0.16 + static_cast<double>(arrangement.parts) / 800 : 0.08) *
                  stages;
    const double exposed = std::clamp((128 << 10) / bytes_on_chip, 0.7, 3.0) * std::max(4.0 / resident, 1.0) *
                           (cells_.kept_points() > 1 ? 1.5 : 1);
    if (arrangement.overlaps_rows()) {
      // Only the later stages wait, and the first row and the last overlap with nothing.
      return (1.03 + waits * (stages - 0.8) / stages + 0.3 / rounds(arrangement)) *
             std::sqrt(std::max((124 << 10) / bytes_on_chip, 1.0)) * (resident == 1 ? 1.2 : 1) *
             distance(arrangement.threads(), 256, 0.03);
    }
    const double once = (resident > 1                                        ? 1
                         : is_starved(arrangement) && arrangement.parts == 1 ? 1.08
                                                                             : 1.2) +
                        waits * exposed;
    if (anchor_.sums_columns() && arrangement.steps_ahead > 0) return 1.05 * once;
    if (arrangement.trips().total() == 1) return once;
    // Loops over local memory leave less in flight for each thread, and need more threads.
    if (arrangement.staged)
      return (once + 0.04 * stages * stages * stages) *
             distance(std::min(resident * arrangement.threads(), 1024), 1024, 0.1);
    const double in_flight =
        static_cast<double>(std::min(groups_at_once(arrangement), int64_t{resident} * target_.processors));
    const double overflow =
        in_flight * static_cast<double>(part_bytes(arrangement)) / (kCacheBytes * target_.processors);
    return once + stages * std::clamp(0.35 * overflow, 0.3, 0.5);
  }

  /// How many more points the cells of a row have than they were shaped with, once they are dealt by bands.
  double idle_share(const Tiling& row) const {
    const Tiling shaped{cells_.reduced()};
    return static_cast<double>(row.cells() * row.items()) /
           static_cast<double>(shaped.cells() * shaped.items() * row.repeats);
  }

  /// For a thread in one trip. A reducer with several fields looks at its terms twice, so they all take registers.
  double ideal_points() const {
    const auto is_plain = [](const ir::Reduce& reduce) { return Reducer::fields(reduce).size() == 1; };
    return spreads() || anchor_.stages.empty() || std::ranges::all_of(anchor_.stages[0].reductions, is_plain) ? 48 : 32;
  }

  /// The consecutive elements that a thread has of each row, where rows lie side by side.
  int piece() const {
    const AxisTiling& last = cells_.reduced().back();
    return anchor_.lead().stride(last.axis.variable()) == 1 ? last.cell_size() : 1;
  }

  /// The least time that parts take to learn each other's results, relative to that of moving all the data.
  double exchange_latency(const Arrangement& arrangement) const {
    constexpr double kBytesInMicrosecond = 3e6;
    if (arrangement.parts == 1) return 0;
    double bytes = 0;
    for (const Touch& touch : anchor_.survey.touches()) bytes += touch.bytes;
    const double microseconds = arrangement.exchange == Exchange::cluster ? 1.5 : 2.5;
    return microseconds * static_cast<double>(anchor_.stages.size()) * kBytesInMicrosecond / bytes;
  }

  double cost(const Arrangement& arrangement) const {
    const Tiling& kept = arrangement.kept;
    const Tiling& reduced = arrangement.reduced;
    const auto trips = static_cast<double>(arrangement.trips().total());
    const auto parts = static_cast<double>(arrangement.parts);
    const double points = arrangement.points_in_trip();
    const double waste = static_cast<double>(arrangement.groups() * arrangement.steps) * arrangement.threads() * trips *
                         reduced.repeats * kept.repeats / static_cast<double>(kept.cells()) /
                         static_cast<double>(reduced.cells()) * idle_share(reduced);
    const double run =
        (arrangement.members_adjacent ? reduced.threads * reduced.lanes() : kept.threads * kept.lanes() * piece()) *
        element_bytes();
    const double shape = (1 + 0.3 * (waste - 1)) * (1 + std::pow((arrangement.members_adjacent ? 24 : 20) / run, 2)) *
                         distance(arrangement.threads(), 128, 0.01) *
                         distance(std::min(points, 64.0), ideal_points(), 0.02) *
                         idleness(target_, static_cast<double>(groups_at_once(arrangement)), arrangement.threads(),
                                  spreads() ? points * element_bytes() / 128 : 1);
    // Each level of merging, and each state that is read back, is paid for by the points that a thread has.
    const double read_back = (spreads() ? parts : 1.0) / reduced.threads;
    const double merges = std::log2(reduced.threads) + (parts > 1 ? 2 + 2 * read_back + std::log2(parts) : 0);
    const double merging =
        1 + (cells_.kept_points() > 1 && spreads() ? 0.25 : 0.1) * merges * cells_.kept_points() / (points * trips);
    const double passes = spreads() ? passes_cost(arrangement) : arrangement.exchange == Exchange::cluster ? 1.08 : 1;
    // Other rows hide the waits of one, but nothing hides a kernel that only merges.
    const double latency = exchange_latency(arrangement);
    const double time = shape * merging * passes;
    return work_ * (spreads() || is_one_kernel(arrangement) ? std::hypot(time, latency) : time + latency);
  }

  const Target& target_;
  const Anchor& anchor_;
  Cells cells_;
  double work_ = 1;  ///< For each point, by how many accesses the cell needs.
  int held_ = 1;     ///< The values of a point that stay in registers from stage to stage.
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
