// The reduce and rows templates, in which a team of threads shares each row.

#include <algorithm>
#include <bit>
#include <cmath>

#include "templates/arrangement.h"
#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/reducer.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

constexpr int kMostItems = 1024;
/// A CPU's work is cut into about this many work-groups, whatever its cores, so that they do not change the result.
constexpr int64_t kGroupsOnCpu = 64;
constexpr int64_t kPointsOnCpu = 16384;
constexpr int64_t kRowsOnCpu = 1024;
/// A processor's 32-bit registers, and those that a thread needs besides its points.
constexpr int kRegisterFile = 65536;
constexpr int kWorkingRegisters = 28;

/// The largest input that the reductions read.
const Touch& lead_of(const Anchor& anchor) {
  const auto is_reduced = [&](const Touch& touch) {
    return std::ranges::any_of(anchor.reduced,
                               [&](const ir::Variable& variable) { return touch.position.uses(variable); });
  };
  const auto lead = std::ranges::find_if(anchor.survey.touches(), is_reduced);
  return lead == anchor.survey.touches().end() ? anchor.survey.touches().front() : *lead;
}

Cells make_cells(const Problem& problem, const Anchor& anchor, int vector_width, int patch) {
  Cells cells(anchor, problem.target, lead_of(anchor), vector_width, true);
  cells.grow(patch);
  cells.align();
  return cells;
}

/// The registers that a thread takes when it holds all its points at once.
int registers(const Anchor& anchor, const Arrangement& arrangement) {
  const int points =
      arrangement.kept.items() * arrangement.kept.lanes() * arrangement.reduced.items() * arrangement.reduced.lanes();
  const int states = arrangement.kept.items() * arrangement.kept.lanes() * 3;
  return kWorkingRegisters + (points + states) * size_of(ir::computing_type(lead_of(anchor).type->dtype)) / 4;
}

/// How many cells of rows that lie side by side read the same stretch of memory: along the lanes, and along taps.
int64_t neighbouring_cells(const Anchor& anchor, const Cells& cells) {
  int64_t count = 1;
  for (auto tiled = cells.kept().rbegin(); tiled != cells.kept().rend(); ++tiled) {
    if (tiled != cells.kept().rbegin() && !anchor.survey.slides(tiled->axis)) break;
    count *= std::min(tiled->cells(), ceil_div(kRowsOnCpu, tiled->cell_size()));
  }
  return count;
}

/// A CPU's thread takes whole rows or parts in a loop, and `items` lengthens its cells. Rows that lie side by side are
/// taken as many at once as have states that fit in registers, and a work-group goes on to their neighbours, so that it
/// uses all the memory that it draws into its cache.
std::optional<Arrangement> arrange_on_cpu(const Anchor& anchor, Cells cells, const Knobs& knobs) {
  const int items = knob(knobs, "items");
  int fields = 0;
  for (const ir::Reduce& reduce : anchor.stages.front().reductions)
    fields += static_cast<int>(Reducer::fields(reduce).size());
  const int length = cells.lanes_reduce() ? items : std::max(items / fields, 1);
  cells.lengthen(length);
  Arrangement arrangement{.kept = {cells.kept()},
                          .reduced = {cells.reduced()},
                          .vector_width = knob(knobs, "vector_width"),
                          .streamed = cells.streams(),
                          .prefetches = !cells.lanes_reduce()};
  Tiling& reduced = arrangement.reduced;
  if (!cells.lanes_reduce())
    reduced.repeats = static_cast<int>(std::min<int64_t>(items > 1 ? 2 * items / length : 1, reduced.steps()));
  if (int64_t{arrangement.kept.items()} * reduced.items() > kMostItems) return std::nullopt;
  arrangement.parts = knob(knobs, "parts");
  arrangement.parts = ceil_div(reduced.steps(), arrangement.trips().total());
  const int64_t rows = arrangement.kept.steps();
  int64_t steps = ceil_div(kPointsOnCpu, arrangement.trips().total() * cells.points() * reduced.repeats);
  if (!cells.lanes_reduce()) steps = std::max(steps, neighbouring_cells(anchor, cells));
  arrangement.steps = ceil_div(rows, ceil_div(rows, steps));
  return arrangement;
}

/// Rows that are read twice stay whole, if there are enough of them, so that the second reading finds them in the
/// cache.
int parts_on_cpu(const Anchor& anchor, const Cells& cells, const Arrangement& whole) {
  constexpr int64_t kEnoughRows = 16;
  constexpr int64_t kPointsInCache = 65536;
  const int64_t points = whole.reduced.cells() * cells.points() * whole.steps;
  const int64_t wanted = !cells.lanes_reduce() ? points / kPointsInCache
                         : !anchor.spread_stores.empty() && whole.groups() >= kEnoughRows
                             ? 1
                             : kGroupsOnCpu / whole.groups();
  return static_cast<int>(std::clamp<int64_t>(std::min(wanted, points / kPointsOnCpu), 1, 2 * kGroupsOnCpu));
}

/// A short row is taken whole, which leaves its masks constant.
int items_on_cpu(const Cells& cells) {
  const int items = std::max(64 / cells.points(), 1);
  if (!cells.lanes_reduce()) return items;
  const int64_t row = cells.reduced().back().cells();
  return row <= 8 && row * cells.points() <= 1024 ? std::max(items, static_cast<int>(row)) : items;
}

/// The knobs: `team` threads share a row, and `parts` work-groups; `items` is how many cells a thread takes in one
/// trip; `patch` bounds how much a cell grows for the sake of reuse.
std::optional<Arrangement> arrange(const Problem& problem, const Anchor& anchor, const Cells& cells,
                                   const Knobs& knobs) {
  const Target& target = problem.target;
  const int threads = knob(knobs, "threads");
  if (!target.is_simt()) return arrange_on_cpu(anchor, cells, knobs);
  const int team = knob(knobs, "team");
  if (!std::has_single_bit(static_cast<unsigned>(team)) || threads % team != 0) return std::nullopt;
  Arrangement arrangement{.kept = {cells.kept(), threads / team},
                          .reduced = {cells.reduced(), team},
                          .members_adjacent = cells.lanes_reduce(),
                          .vector_width = knob(knobs, "vector_width")};
  arrangement.reduced.repeats = static_cast<int>(std::min<int64_t>(knob(knobs, "items"), arrangement.reduced.steps()));
  if (int64_t{arrangement.kept.items()} * arrangement.reduced.items() > kMostItems) return std::nullopt;
  arrangement.parts = knob(knobs, "parts");
  arrangement.parts = ceil_div(arrangement.reduced.steps(), arrangement.trips().total());

  if (target.cooperative && arrangement.parts > 1 && arrangement.trips().total() == 1 &&
      !anchor.spread_stores.empty()) {
    const int allocated =
        static_cast<int>(round_up(registers(anchor, arrangement), 8) * round_up(threads, target.subgroup_size));
    const int resident = std::min({kRegisterFile / allocated, target.resident_threads / threads, 8});
    if (arrangement.parts <= int64_t{resident} * target.processors) arrangement.resident_groups = resident;
  }
  return arrangement;
}

double gpu_cost(const Problem& problem, const Anchor& anchor, const Cells& cells, const Arrangement& arrangement) {
  const Target& target = problem.target;
  const Tiling& kept = arrangement.kept;
  const Tiling& reduced = arrangement.reduced;
  const int element_bytes = size_of(lead_of(anchor).type->dtype);
  const auto trips = static_cast<double>(arrangement.trips().total());
  const auto parts = static_cast<double>(arrangement.parts);
  const double threads = static_cast<double>(arrangement.groups()) * arrangement.threads();
  const double points = cells.points() * reduced.repeats;
  const double waste =
      threads * trips * reduced.repeats / static_cast<double>(kept.cells()) / static_cast<double>(reduced.cells());
  const double run =
      (arrangement.members_adjacent ? reduced.threads * reduced.lanes() : kept.threads * kept.lanes()) * element_bytes;
  const double held = registers(anchor, arrangement);

  double cost =
      (1 + 0.3 * (waste - 1)) * (1 + 4 / run) * idleness(target, threads) * distance(arrangement.threads(), 256, 0.01);
  cost *= distance(std::min(points, 64.0), 24, 0.03);
  // Each level of merging, and the second reading of each part's states, is paid for by the points that a thread has.
  const double merges =
      std::log2(reduced.threads) + (parts > 1 ? 4 + (anchor.spread_stores.empty() ? 0 : parts / reduced.threads) : 0);
  cost *= 1 + 0.1 * merges * cells.kept_points() / (points * trips);
  if (!anchor.spread_stores.empty()) {
    const bool one_read = trips == 1 && (parts == 1 || arrangement.resident_groups > 0);
    cost *= one_read ? (parts > 1 ? 1.1 : 1) : 1 + 0.45 * static_cast<double>(anchor.stages.size());
    if (held * arrangement.threads() > kRegisterFile / 2.0)
      cost *= held * arrangement.threads() > kRegisterFile || held > 200 ? 4 : 1.2;
  }
  return cost;
}

/// The parts to try: none, as many as leave each a single trip, and as many as fill the device.
std::vector<int> proposed_parts(const Problem& problem, const Anchor& anchor, const Cells& cells,
                                const Arrangement& whole) {
  const Target& target = problem.target;
  const int64_t steps = whole.reduced.steps();
  const auto filling = [&](int64_t groups, int64_t least_steps) {
    return static_cast<int>(std::max<int64_t>(std::min(groups / whole.kept.steps(), steps / least_steps), 1));
  };
  if (!target.is_simt()) return {parts_on_cpu(anchor, cells, whole)};
  const int64_t wave = int64_t{target.processors} * target.resident_threads / whole.threads();
  const bool may_wait = target.cooperative && !anchor.spread_stores.empty() && steps <= wave;
  return {1, may_wait ? static_cast<int>(steps) : 1, filling(wave / 2, 2), filling(2 * wave, 2)};
}

std::vector<int> proposed_threads(const Cells& cells) {
  std::vector<int> threads = {128, 256, 512, 1024};
  // Rows that lie side by side and are few fill a work-group best if it takes them all.
  const int64_t rows = Tiling{cells.kept()}.cells();
  if (!cells.lanes_reduce() && rows < 256)
    threads.push_back(static_cast<int>(rows * std::bit_floor<std::uint64_t>(256 / rows)));
  return threads;
}

void add_teams(Candidates& candidates, const Problem& problem, const Anchor& anchor, const Cells& cells, Knobs knobs) {
  const bool simt = problem.target.is_simt();
  const int64_t row_cells = Tiling{cells.reduced()}.cells();
  const double work = (simt ? 4 : 1.0 / knob(knobs, "vector_width")) + (simt ? 6 : 1) * cells.accesses();
  std::vector<int> teams;
  for (int team = 1; knob(knobs, "threads") % team == 0 && team < 2 * row_cells; team *= 2) teams.push_back(team);
  const auto for_points = [&](int points) { return std::max(points / cells.points(), 1); };
  for (const int team : candidates.values("team", teams)) {
    const int64_t whole_row = ceil_div(row_cells, team);
    const int all = whole_row * cells.points() <= 96 ? static_cast<int>(whole_row) : 0;
    for (const int items :
         candidates.values("items", simt ? std::vector{all, for_points(16), for_points(32), for_points(64)}
                                         : std::vector{items_on_cpu(cells)})) {
      knobs["team"] = team;
      knobs["items"] = simt ? std::min<int64_t>(items, whole_row) : items;
      knobs["parts"] = 1;
      const std::optional<Arrangement> whole = arrange(problem, anchor, cells, knobs);
      if (!whole) continue;
      for (const int parts : candidates.values("parts", proposed_parts(problem, anchor, cells, *whole))) {
        knobs["parts"] = parts;
        const Arrangement arrangement = arrange(problem, anchor, cells, knobs).value();
        candidates.add(knobs, work * cells.padding() * (simt ? gpu_cost(problem, anchor, cells, arrangement) : 1));
      }
    }
  }
}

std::vector<Knobs> search(const Problem& problem, const Knobs& fixed) {
  const Anchor anchor = find_anchor(problem).value();
  Candidates candidates(fixed, problem.target);
  const int natural = natural_vector_width(anchor.survey, problem.target);
  const bool reuses = anchor.spread_stores.empty();
  for (const int vector_width : candidates.values("vector_width", {natural, natural / 2, reuses ? natural / 4 : 0})) {
    int last_points = 0;
    for (const int patch : candidates.values("patch", reuses ? std::vector{1, 4, 16} : std::vector{1})) {
      const Cells cells = make_cells(problem, anchor, vector_width, patch);
      if (std::exchange(last_points, cells.points()) == cells.points()) continue;
      for (const int threads : candidates.threads(proposed_threads(cells))) {
        add_teams(candidates, problem, anchor, cells,
                  {{"vector_width", vector_width}, {"threads", threads}, {"patch", patch}});
      }
    }
  }
  return std::move(candidates).best_first();
}

Steps lower_rows(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const Anchor anchor = find_anchor(problem).value();
  const Cells cells = make_cells(problem, anchor, knob(knobs, "vector_width"), knob(knobs, "patch"));
  return lower(problem, anchor, arrange(problem, anchor, cells, knobs).value(), memory);
}

bool has_anchor(const Problem& problem, bool spread) {
  const std::optional<Anchor> anchor = find_anchor(problem);
  return anchor && anchor->spread_stores.empty() != spread;
}

}  // namespace

const Template kReduce = {"reduce", [](const Problem& problem) { return has_anchor(problem, false); }, search,
                          lower_rows};
const Template kRows = {"rows", [](const Problem& problem) { return has_anchor(problem, true); }, search, lower_rows};

}  // namespace kiln::templates
