// The scan template: running reductions, `sum(j where j <= d: ...)`, at a cost that is linear in their length.
//
// A line is cut into chunks, one for each team. Going up, each level reduces the chunks of the one below, until one
// chunk is left. Going down, each chunk is walked again, starting from all that came before it. So a line that is one
// chunk is read once.

#include <algorithm>
#include <bit>
#include <cmath>

#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/partials.h"
#include "templates/solo.h"
#include "templates/templates.h"
#include "templates/transfer.h"

namespace kiln::templates {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;
using kir::Values;

/// A shorter line is cheaper to reduce afresh for each result.
constexpr int64_t kShortestLine = 8;
/// Along a chunk. It bounds the rounding error of a running sum.
constexpr int64_t kMostTrips = 1024;
constexpr int64_t kLongestChunk = 1 << 20;
/// For one thread in one trip. It bounds the size of the code.
constexpr int kMostCells = 16;

/// A reduction whose terms for one value of `along` are those for the value before it, and one more.
struct Scan {
  Expr node;
  ir::Reduce terms;  ///< Without the test that orders them.
  Variable along;
  bool backwards;
  int64_t lead;  ///< How many terms come before the one that the first result adds. It may be negative.

  int64_t length() const { return along.extent() + std::max<int64_t>(lead, 0); }
  /// The value of the term's index, or of `along`, at a step of the line. It may be out of range.
  Index term_at(const Index& step) const { return oriented(terms.variables[0], step + std::min<int64_t>(lead, 0)); }
  Index result_at(const Index& step) const { return oriented(along, step - std::max<int64_t>(lead, 0)); }

 private:
  Index oriented(const Variable& variable, const Index& count) const {
    return backwards ? variable.extent() - 1 - count : count;
  }
};

std::optional<Scan> as_scan(const Expr& node) {
  ir::Reduce terms = *node.as<ir::Reduce>();
  const std::optional<Running> running = as_running(terms);
  if (!running || terms.variables[0].extent() <= kShortestLine || terms.position.uses(running->along))
    return std::nullopt;
  terms.condition = running->condition;
  Scan scan{node, std::move(terms), running->along, running->backwards, 0};
  const std::optional<int64_t> lead = (running->last - scan.result_at(running->along)).as_constant();
  scan.lead = lead.value_or(0);
  return lead ? std::optional(std::move(scan)) : std::nullopt;
}

std::vector<Scan> find_scans(const ir::Group& group) {
  std::vector<Scan> scans;
  for (const Expr& node : outermost_reductions(group)) {
    if (std::optional<Scan> scan = as_scan(node)) scans.push_back(std::move(*scan));
  }
  return scans;
}

ir::Layout with_coordinate(ir::Layout layout, const Variable& variable, const Index& value) {
  layout.coordinates.emplace_back(variable, value);
  for (const Condition& bound : {Condition::non_negative(value), Condition::less(value, variable.extent())}) {
    if (bound.decide() != true) layout.bounds.push_back(bound);
  }
  return layout;
}

/// Makes one vector of each cell's states, so that what follows from them is computed for all its steps at once.
void gather_into_lanes(Emitter& emitter, ir::Layout& cells, std::vector<State>& states) {
  cells.lane = cells.registers.back();
  cells.registers.pop_back();
  std::vector<State> vectors(cells.items());
  for (std::size_t item = 0; item < vectors.size(); ++item) {
    for (std::size_t field = 0; field < states.front().fields.size(); ++field) {
      std::vector<kir::Lane> lanes;
      for (const State& state : std::span(states).subspan(item * cells.lanes(), cells.lanes()))
        lanes.push_back({state.fields[field]});
      vectors[item].fields.push_back(emitter.pick(std::move(lanes)));
    }
  }
  states = std::move(vectors);
}

/// How far before the start of a line the last aligned vector of results starts.
Index skew_of(const Problem& problem, const Scan& scan, int vector_width) {
  const Survey survey(problem.program, problem.group.domain, {}, problem.group.stores);
  const Touch& results = survey.largest_store();
  if (results.position.coefficient(scan.along) != 1) return 0;
  const Index first = results.position.substitute({{scan.along, scan.result_at(0)}}) + results.type->offset;
  return (scan.backwards ? -first - 1 : first) % vector_width;
}

/// How teams walk the lines of a scan. In each trip, each member takes `items` cells of consecutive steps.
struct Walk {
  Walk(const Problem& problem, const Scan& scan, const Knobs& knobs)
      : lines(axes_in_store_order(problem)),
        is_contiguous(lines.back().variable() == scan.along),
        vector_width(knob(knobs, "vector_width")),
        teams(knob(knobs, "threads") / knob(knobs, "team")),
        team{knob(knobs, "team"), is_contiguous ? 1 : teams},
        items(knob(knobs, "items")),
        cell(is_contiguous ? std::max(vector_width, 4) : 4),
        chunk(round_up(knob(knobs, "chunk"), steps_in_trip())) {
    std::erase_if(lines, [&](const Axis& axis) { return axis.variable() == scan.along; });
    if (is_contiguous && !problem.target.unaligned_vectors) skew = skew_of(problem, scan, vector_width);
    lengths = {scan.length() + skew.range().high};
    while (lengths.back() > chunk) lengths.push_back(ceil_div(lengths.back(), chunk));
  }

  int threads() const { return teams * team.size; }
  int64_t steps_in_trip() const { return int64_t{items} * team.size * cell; }
  int64_t trips(std::size_t level) const { return ceil_div(std::min(chunk, lengths[level]), steps_in_trip()); }

  /// A team for each chunk of a level.
  Solo solo(std::size_t level) const {
    const Variable piece("chunk", ceil_div(lengths[level], chunk));
    std::vector<Axis> axes = lines;
    axes.insert(is_contiguous ? axes.end() : axes.begin(), {{piece}, piece.extent()});
    return {tile_axes(axes, teams, is_contiguous ? 1 : vector_width), vector_width, {piece}, team};
  }

  std::vector<Axis> lines;  ///< The axes that choose a line.
  bool is_contiguous;       ///< Whether a line lies along the result's fastest axis.
  int vector_width;
  int teams;  ///< In a work-group.
  Team team;
  int items;
  int cell;
  int64_t chunk;
  Index skew;  ///< How many steps before its line the first cell starts.
  /// Level 0 is the line itself, and each further one has an element for each chunk of the one below.
  std::vector<int64_t> lengths;
};

/// The kernels of one scan.
class ScanLowering {
 public:
  /// Takes the reduction's states at some points of the domain.
  using Sink = std::function<void(Evaluator& points, const std::vector<State>& states)>;

  ScanLowering(const Problem& problem, const Scan& scan, const Knobs& knobs, Memory& memory)
      : problem_(problem), scan_(scan), memory_(memory), walk_(problem, scan, knobs) {
    for (const int64_t length : std::span(walk_.lengths).subspan(1)) {
      const auto states = [&] {
        return Partials(memory, {&scan.terms, 1}, walk_.lines, length, walk_.is_contiguous, false);
      };
      chunks_.push_back({states(), states()});
    }
  }

  void append(Steps& steps, const Sink& sink) const {
    for (std::size_t level = 0; level < chunks_.size(); ++level) steps.emplace_back(reduce_chunks(level));
    for (std::size_t level = chunks_.size() + 1; level-- > 0;) steps.emplace_back(scan_chunks(level, sink));
  }

 private:
  /// The states of a level's chunks.
  struct Chunks {
    Partials totals;
    Partials before;  ///< The reduction of all earlier chunks.
  };

  /// What a thread has in one trip.
  struct Stretch {
    ir::Layout cells;
    Index step;
  };

  Index member(const Evaluator& line) const { return walk_.team.member(line.emitter().thread_id()); }

  Stretch steps_of(const Evaluator& line, std::size_t level, const Index& chunk, const Index& trip) const {
    const Variable item("item", walk_.items);
    const Variable place("place", walk_.cell);
    const Index cell = (trip * walk_.items + item) * walk_.team.size + member(line);
    const Index step = chunk * walk_.chunk + cell * walk_.cell + place;
    if (level > 0) return {{.registers = {item, place}, .bounds = {Condition::less(step, walk_.lengths[level])}}, step};
    return {{.registers = {item, place}}, step - walk_.skew};
  }

  ir::Layout terms_at(const Stretch& steps) const {
    return with_coordinate(steps.cells, scan_.terms.variables[0], scan_.term_at(steps.step));
  }

  /// What is past the line's end counts as anything.
  std::vector<State> elements(const Evaluator& line, std::size_t level, const Stretch& steps) const {
    if (level > 0) return chunks_[level - 1].totals.read(line.nested(steps.cells), steps.step)[0];
    const ir::Layout layout = terms_at(steps);
    Evaluator terms = line.nested(layout);
    const std::vector<Condition>& bounds = terms.points().layout().bounds;
    return terms_of(terms, scan_.terms, {bounds.end() - std::ssize(layout.bounds), bounds.end()});
  }

  /// Carries a state through the trips along a chunk, and gives the last.
  State make_trips(const Evaluator& line, std::size_t level,
                   const std::function<State(const Index& trip, const State& so_far)>& body) const {
    Emitter& emitter = line.emitter();
    Values initial = Reducer(emitter, scan_.terms).empty().fields;
    for (kir::Value& field : initial) field = emitter.broadcast(field, line.points().lanes());
    return {emitter.repeat("trip", walk_.trips(level), initial,
                           [&](const Index& trip, const Values& so_far) { return body(trip, {so_far}).fields; })};
  }

  /// It ends where the next pass starts, which finds that in the cache.
  kir::Kernel reduce_chunks(std::size_t level) const {
    Solo solo = walk_.solo(level);
    solo.backwards = true;
    return solo.kernel(problem_, memory_, [&](Evaluator& line, const std::vector<Index>& chunk) {
      const Reducer reducer(line.emitter(), scan_.terms);
      const State own = make_trips(line, level, [&](const Index& trip, const State& so_far) {
        return reducer.merge({{so_far, reducer.merge(elements(line, level, steps_of(line, level, chunk[0], trip)))}});
      });
      chunks_[level].totals.write(line, merge_team(line, {&scan_.terms, 1}, {{own}}, walk_.team), chunk[0],
                                  {Condition::zero(member(line))});
    });
  }

  kir::Kernel scan_chunks(std::size_t level, const Sink& sink) const {
    return walk_.solo(level).kernel(problem_, memory_, [&](Evaluator& line, const std::vector<Index>& chunk) {
      Emitter& emitter = line.emitter();
      const State before = level == chunks_.size() ? Reducer(emitter, scan_.terms).empty()
                                                   : chunks_[level].before.read(line, chunk[0])[0][0];
      make_trips(line, level, [&](const Index& trip, State so_far) {
        const Stretch steps = steps_of(line, level, chunk[0], trip);
        std::vector<State> states = elements(line, level, steps);
        if (level == 0) prefetch_terms(line, chunk[0], trip + 1);
        // A result includes its own term, and what comes before a chunk does not include that chunk.
        scan_trip(line, states, /*is_inclusive=*/level == 0, before, so_far);
        if (level > 0) {
          chunks_[level - 1].before.write(line.nested(steps.cells), {states}, steps.step, {});
        } else {
          ir::Layout cells = with_coordinate(steps.cells, scan_.along, scan_.result_at(steps.step));
          if (walk_.is_contiguous && !problem_.target.is_simt()) gather_into_lanes(emitter, cells, states);
          Evaluator results = line.nested(cells);
          sink(results, states);
        }
        if (walk_.trips(level) > 1) emitter.release_local_memory();
        return so_far;
      });
    });
  }

  /// Turns a trip's elements into running states, and adds them to the chunk's `so_far`. That stays apart from the far
  /// larger sum `before` the chunk, which would swallow small terms.
  void scan_trip(const Evaluator& line, std::vector<State>& states, bool is_inclusive, const State& before,
                 State& so_far) const {
    const Reducer reducer(line.emitter(), scan_.terms);
    std::vector<State> totals(walk_.items, reducer.empty());
    for (std::size_t i = 0; i < states.size(); ++i) {
      State& total = totals[i / walk_.cell];
      const State earlier = std::exchange(total, reducer.merge({{total, states[i]}}));
      states[i] = is_inclusive ? total : earlier;
    }
    const Prefixes team = scan_team(line.emitter(), scan_.terms, totals, walk_.team, line.points().lanes());
    for (std::size_t item = 0; item < totals.size(); ++item) {
      const State start = reducer.merge({{so_far, team.before[item], before}});
      for (State& state : std::span(states).subspan(item * walk_.cell, walk_.cell))
        state = reducer.merge({{start, state}});
      so_far = reducer.merge({{so_far, team.totals[item]}});
    }
  }

  /// Keeps memory busy while a team waits for its members.
  void prefetch_terms(const Evaluator& line, const Index& chunk, const Index& trip) const {
    if (problem_.target.backend != Backend::ptx || walk_.team.size == 1) return;
    line.emitter().when(line.emitter().test(Condition::less(trip, walk_.trips(0))), [&] {
      const Points points = line.points().nested(terms_at(steps_of(line, 0, chunk, trip)));
      for (const Expr& read : ir::find_all<ir::Access>({&scan_.terms.term, 1}))
        prefetch(points, *read.as<ir::Access>());
    });
  }

  const Problem& problem_;
  const Scan& scan_;
  const Memory& memory_;
  Walk walk_;
  std::vector<Chunks> chunks_;  ///< For each level but the top.
};

/// The last scan writes the group's results. Any others come before it, and leave their states in the workspace.
Steps lower_scans(const Problem& problem, const Knobs& knobs, Memory& memory) {
  const std::vector<Scan> scans = find_scans(problem.group);
  std::vector<Partials> earlier;
  Steps steps;
  for (const Scan& scan : std::span(scans).first(scans.size() - 1)) {
    const Partials& kept =
        earlier.emplace_back(memory, std::span(&scan.terms, 1), axes_in_store_order(problem), 1, false, false);
    ScanLowering(problem, scan, knobs, memory).append(steps, [&](Evaluator& points, const std::vector<State>& states) {
      kept.write(points, {states}, 0, {});
    });
  }
  ScanLowering(problem, scans.back(), knobs, memory)
      .append(steps, [&](Evaluator& points, const std::vector<State>& states) {
        for (std::size_t s = 0; s < earlier.size(); ++s)
          define_result(points, scans[s].node, earlier[s].read(points, 0)[0]);
        define_result(points, scans.back().node, states);
        points.store(problem.group.stores);
      });
  return steps;
}

/// Relative to one read and one write at full speed.
double cost_on_gpu(const Target& target, const Walk& walk, const Touch& results) {
  constexpr double kBytesInLaunch = 5e6;
  const Tiling tiling = walk.solo(0).tiling;
  const int threads = walk.threads();
  const auto trips = static_cast<double>(walk.trips(0));
  const double points = walk.items * walk.cell * tiling.lanes();
  const int element_bytes = size_of(results.type->dtype);
  const double waste = static_cast<double>(tiling.steps()) * threads * trips * points * element_bytes / results.bytes;
  const double run = (walk.is_contiguous ? walk.team.size * walk.cell : walk.teams * tiling.lanes()) * element_bytes;
  const auto levels = static_cast<double>(walk.lengths.size() - 1);
  return (levels > 0 ? 1.5 + levels * kBytesInLaunch / results.bytes : 1) * (1 + 0.3 * (waste - 1)) *
         (1 + std::pow(32 / run, 2)) * (1 + 0.03 * std::log2(walk.team.size) / walk.cell) * distance(points, 16, 0.02) *
         distance(threads, 256, 0.01) * distance(trips, 1, 0.005) *
         idleness(target, static_cast<double>(tiling.steps()), threads, points * element_bytes / 64);
}

/// Whole lines, and chunks that fill the device once or several times.
std::vector<int> proposed_chunks(const Target& target, const Walk& walk, int64_t results) {
  constexpr int64_t kShortestOnCpu = 256;
  const int64_t trip = walk.steps_in_trip();
  const int64_t share = results / busy_threads(target) * walk.team.size / walk.solo(0).tiling.lanes();
  const auto chunk = [&](int64_t steps) {
    const int64_t longest = std::min({round_up(walk.lengths[0], trip), kMostTrips * trip, kLongestChunk});
    return static_cast<int>(std::min(round_up(std::max<int64_t>(steps, 1), trip), longest));
  };
  if (!target.is_simt()) return {chunk(std::max(share, kShortestOnCpu))};
  return {chunk(walk.lengths[0]), chunk(share), chunk(share / 4), chunk(1)};
}

/// Tries the chunks that suit the other knobs, unless the teams would need too much local memory.
void propose_chunks(Candidates& candidates, const Problem& problem, const std::vector<Scan>& scans,
                    const Touch& results, Knobs knobs) {
  const Target& target = problem.target;
  knobs["chunk"] = kLongestChunk;
  const auto overflows = [&](const Scan& scan) {
    const Walk walk(problem, scan, knobs);
    return walk.team.local_bytes(target, walk.threads(), scan.terms, walk.items, walk.solo(0).tiling.lanes()) >
           target.local_bytes;
  };
  if (std::ranges::any_of(scans, overflows)) return;
  const Walk whole(problem, scans.back(), knobs);
  for (const int chunk : candidates.values("chunk", proposed_chunks(target, whole, results.type->elements()))) {
    knobs["chunk"] = chunk;
    candidates.add(knobs, target.is_simt() ? cost_on_gpu(target, Walk(problem, scans.back(), knobs), results) : 1);
  }
}

std::vector<Knobs> scan_candidates(const Problem& problem, const Knobs& fixed) {
  const std::vector<Scan> scans = find_scans(problem.group);
  const Survey survey(problem.program, problem.group.domain, {}, problem.group.stores);
  const bool simt = problem.target.is_simt();
  Candidates candidates(fixed, problem.target);
  const int width = candidates.values("vector_width", {natural_vector_width(survey, problem.target)}).front();
  for (const int threads : candidates.threads({128, 256, 512, 1024})) {
    std::vector<int> teams;
    for (int team = 1; threads % team == 0 && team <= scans.back().length(); team *= 2) teams.push_back(team);
    for (const int team : simt ? candidates.values("team", teams) : teams) {
      if (!std::has_single_bit(static_cast<unsigned>(team)) || threads % team != 0) continue;
      for (const int items : candidates.values("items", simt ? std::vector{1, 2, 4} : std::vector{2})) {
        propose_chunks(
            candidates, problem, scans, survey.largest_store(),
            {{"vector_width", width}, {"threads", threads}, {"team", team}, {"items", std::min(items, kMostCells)}});
      }
    }
  }
  return std::move(candidates).best_first();
}

}  // namespace

const Template kScan = {
    .name = "scan",
    .matches = [](const Problem& problem) { return !find_scans(problem.group).empty(); },
    .candidates = scan_candidates,
    .lower = lower_scans,
    .most_points = [](const ir::Group& group) { return points_of(group.domain); },
};

}  // namespace kiln::templates
