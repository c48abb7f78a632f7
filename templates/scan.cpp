// The scan template: running reductions, `sum(j where j <= d: ...)`, at a cost that is linear in their length.
//
// A line is cut into chunks, one for each thread. Going up, each level reduces the chunks of the one below, until one
// chunk is left. Going down, each chunk is walked again, starting from all that came before it.

#include <algorithm>
#include <bit>

#include "templates/candidates.h"
#include "templates/cells.h"
#include "templates/partials.h"
#include "templates/solo.h"
#include "templates/templates.h"

namespace kiln::templates {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Variable;
using kir::Values;

/// A shorter line is cheaper to reduce afresh for each result.
constexpr int64_t kShortestLine = 8;
/// Bounds the rounding error of a running sum.
constexpr int64_t kLongestChunk = 1024;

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
  const ir::Reduce& reduce = *node.as<ir::Reduce>();
  if (reduce.variables.size() != 1 || reduce.variables[0].extent() <= kShortestLine) return std::nullopt;
  const Variable& index = reduce.variables[0];
  for (const Condition& order : index_tests(reduce.condition)) {
    // `along - index + constant >= 0` runs forwards, and `index - along + constant >= 0` backwards.
    const int64_t sign = -order.index().coefficient(index).value_or(0);
    if (order.is_equality() || std::abs(sign) != 1) continue;
    const std::optional<Variable> along = ((order.index() - order.index().constant()) * sign + index).as_variable();
    if (!along) continue;
    std::vector<Expr> others = ir::conjuncts(reduce.condition);
    std::erase(others, ir::test(order));
    ir::Reduce terms = reduce;
    terms.condition = ir::conjunction(others);
    if (terms.condition.uses(*along) || terms.term.uses(*along) || terms.position.uses(*along)) continue;
    const int64_t lead = order.index().constant() + (sign < 0 ? index.extent() - along->extent() : 0);
    return Scan{node, std::move(terms), *along, sign < 0, lead};
  }
  return std::nullopt;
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

/// The kernels of one scan.
class ScanLowering {
 public:
  /// Takes the reduction's states at some points of the domain.
  using Sink = std::function<void(Evaluator& points, const std::vector<State>& states)>;

  ScanLowering(const Problem& problem, const Scan& scan, const Knobs& knobs, Memory& memory)
      : problem_(problem), scan_(scan), knobs_(knobs), memory_(memory), lines_(axes_in_store_order(problem)) {
    is_contiguous_ = lines_.back().variable() == scan.along;
    std::erase_if(lines_, [&](const Axis& axis) { return axis.variable() == scan.along; });
    cell_ = is_contiguous_ ? std::max(2 * knob(knobs, "vector_width"), 4) : 4;
    chunk_ = round_up(knob(knobs, "chunk"), cell_);
    for (int64_t length = scan.length(); (length = ceil_div(length, chunk_)) > 1;) {
      const auto states = [&] { return Partials(memory, {&scan.terms, 1}, lines_, length, is_contiguous_, false); };
      levels_.push_back({length, states(), states()});
    }
  }

  void append(Steps& steps, const Sink& sink) const {
    for (std::size_t level = 0; level < levels_.size(); ++level) steps.emplace_back(reduce_chunks(level));
    for (std::size_t level = levels_.size() + 1; level-- > 0;) steps.emplace_back(scan_chunks(level, sink));
  }

 private:
  /// Level 0 is the line itself, and `levels_[k]` has an element for each chunk of level `k`.
  struct Level {
    int64_t length;
    Partials totals;
    Partials before;  ///< The reduction of all earlier chunks.
  };
  /// Takes a cell of steps, and the chunk's state before each of them and after the last.
  using Visitor = std::function<void(const ir::Layout& cell, const Index& step, const std::vector<State>& states)>;

  int64_t length(std::size_t level) const { return level == 0 ? scan_.length() : levels_[level - 1].length; }

  kir::Kernel kernel(std::size_t level, const Solo::Work& work) const {
    const Variable chunk("chunk", ceil_div(length(level), chunk_));
    std::vector<Axis> axes = lines_;
    axes.insert(is_contiguous_ ? axes.end() : axes.begin(), {{chunk}, chunk.extent()});
    const int width = knob(knobs_, "vector_width");
    return Solo{tile_axes(axes, knob(knobs_, "threads"), is_contiguous_ ? 1 : width), width, {chunk}}.kernel(
        problem_, memory_, work);
  }

  /// The points of a cell at a level above the line.
  Evaluator above(const Evaluator& line, std::size_t level, ir::Layout cell, const Index& step) const {
    cell.bounds.push_back(Condition::less(step, length(level)));
    return line.nested(cell);
  }

  std::vector<State> elements(const Evaluator& line, std::size_t level, const ir::Layout& cell,
                              const Index& step) const {
    if (level > 0) return levels_[level - 1].totals.read(above(line, level, cell, step), step)[0];
    const ir::Layout layout = with_coordinate(cell, scan_.terms.variables[0], scan_.term_at(step));
    Evaluator terms = line.nested(layout);
    return terms_of(terms, scan_.terms, layout.bounds);
  }

  /// Goes through a chunk cell by cell, and gives its total. What is past the line's end counts as anything.
  State walk(const Evaluator& line, std::size_t level, const Index& chunk, const Visitor& visit) const {
    Emitter& emitter = line.emitter();
    const Reducer reducer(emitter, scan_.terms);
    Values initial = reducer.empty().fields;
    for (kir::Value& field : initial) field = emitter.broadcast(field, line.points().lanes());
    const int64_t trips = ceil_div(std::min(chunk_, length(level)), cell_);
    return {emitter.repeat("trip", trips, initial, [&](const Index& trip, const Values& so_far) {
      const ir::Layout cell{.registers = {Variable("place", cell_)}};
      const Index step = chunk * chunk_ + trip * cell_ + cell.registers[0];
      std::vector<State> states = {{so_far}};
      for (const State& next : elements(line, level, cell, step))
        states.push_back(reducer.merge({{states.back(), next}}));
      visit(cell, step, states);
      return states.back().fields;
    })};
  }

  kir::Kernel reduce_chunks(std::size_t level) const {
    return kernel(level, [&](Evaluator& line, const std::vector<Index>& chunk) {
      const State total = walk(line, level, chunk[0], [](auto&&...) {});
      levels_[level].totals.write(line, {{total}}, chunk[0], {});
    });
  }

  kir::Kernel scan_chunks(std::size_t level, const Sink& sink) const {
    return kernel(level, [&](Evaluator& line, const std::vector<Index>& chunk) {
      const Reducer reducer(line.emitter(), scan_.terms);
      const bool is_top = level == levels_.size();
      const State before = is_top ? State() : levels_[level].before.read(line, chunk[0])[0][0];
      walk(line, level, chunk[0], [&](const ir::Layout& cell, const Index& step, std::vector<State> states) {
        // A result includes its own term, and what comes before a chunk does not include that chunk.
        states.erase(level == 0 ? states.begin() : states.end() - 1);
        // The chunk's own sum stays apart from the far larger one before it, which would swallow small terms.
        for (State& state : states) state = is_top ? state : reducer.merge({{before, state}});
        if (level > 0) return levels_[level - 1].before.write(above(line, level, cell, step), {states}, step, {});
        Evaluator results = line.nested(with_coordinate(cell, scan_.along, scan_.result_at(step)));
        sink(results, states);
      });
    });
  }

  const Problem& problem_;
  const Scan& scan_;
  const Knobs& knobs_;
  const Memory& memory_;
  std::vector<Axis> lines_;  ///< The axes that choose a line.
  bool is_contiguous_;       ///< Whether a line lies along the result's fastest axis.
  int cell_;                 ///< The steps that are unrolled.
  int64_t chunk_;
  std::vector<Level> levels_;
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

std::vector<Knobs> scan_candidates(const Problem& problem, const Knobs& fixed) {
  const Scan scan = find_scans(problem.group).back();
  const Survey survey(problem.program, problem.group.domain, {}, problem.group.stores);
  const std::vector<Axis> axes = axes_in_store_order(problem);
  // Neighbouring threads of a GPU must read near each other. Otherwise chunks are as long as the work allows.
  const bool is_strided = problem.target.is_simt() && axes.back().variable() == scan.along;
  const int64_t share = survey.largest_store().type->elements() / busy_threads(problem.target);
  const int64_t shortest = problem.target.is_simt() ? 32 : 256;
  const auto ideal =
      static_cast<int>(std::bit_floor<std::uint64_t>(std::clamp(is_strided ? 0 : share, shortest, kLongestChunk)));

  Candidates candidates(fixed, problem.target);
  const int natural = natural_vector_width(survey, problem.target);
  for (const int vector_width : candidates.values("vector_width", {natural})) {
    for (const int threads : candidates.threads({128, 256, 64})) {
      for (const int chunk : candidates.values("chunk", {ideal, ideal / 2, 2 * ideal})) {
        candidates.add({{"vector_width", vector_width}, {"threads", threads}, {"chunk", chunk}},
                       distance(chunk, ideal, 0.1) * distance(threads, 128, 0.01));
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
