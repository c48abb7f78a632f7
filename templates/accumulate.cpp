#include "templates/accumulate.h"

#include <algorithm>

#include "templates/tiling.h"

namespace kiln::templates {

using ir::Condition;
using ir::Expr;
using ir::Index;
using kir::Value;
using kir::Values;

namespace {

/// The terms that one accumulator takes before it is itself added to another.
constexpr int64_t kBlockTerms = 512;
constexpr int kStatesThatHideLatency = 6;

/// The bounds of the tensors that are factors of `term`, outside which it is 0 times the other factors.
void add_zeroing_bounds(const ir::Program& program, const Expr& term, int depth, std::vector<Condition>& found) {
  if (const auto* access = term.as<ir::Access>()) {
    found.append_range(bounds(program.tensors[access->tensor].type, access->subscripts));
  }
  const auto* apply = term.as<ir::Apply>();
  if (depth == 0 || apply == nullptr || (apply->op != ir::Operator::multiply && apply->op != ir::Operator::cast))
    return;
  for (const Expr& factor : apply->operands) add_zeroing_bounds(program, factor, depth - 1, found);
}

/// The tests of a `where` that a sum can do without, because they only say that a tap lies inside an image. A test on
/// a stride phase is another matter: it says whether the filter has that tap at all.
std::vector<Condition> padding_tests(const ir::Program& program, const ir::Reduce& reduce) {
  std::vector<Condition> tests;
  if (reduce.reducer == ir::Reducer::sum) add_zeroing_bounds(program, reduce.term, 4, tests);
  const auto slides = [&](const ir::Term& term) {
    const auto is_own = [&](const ir::Variable& variable) { return term.atom.uses(variable); };
    return term.atom.kind() != ir::Atom::Kind::remainder && !term.atom.variables().empty() &&
           std::ranges::none_of(reduce.variables, is_own);
  };
  std::erase_if(tests, [&](const Condition& test) { return std::ranges::none_of(test.index().terms(), slides); });
  return tests;
}

/// Runs the nested loops of `Trips`, carrying states.
class TripMerger {
 public:
  TripMerger(Emitter& emitter, std::span<const ir::Reduce> reductions, int items, int lanes, const Visit& visit)
      : emitter_(emitter), reductions_(reductions), items_(items), lanes_(lanes), visit_(visit) {}

  States run(std::span<const int64_t> levels, const Index& block) const {
    if (levels.size() == 1 && levels[0] == 1) return unflatten(visit_(block, absorber({})));
    const Values last = emitter_.repeat("trip", levels[0], initial(), [&](const Index& trip, const Values& carried) {
      const Index number = block * levels[0] + trip;
      const Absorb absorb = absorber(unflatten(carried));
      return levels.size() == 1 ? visit_(number, absorb) : absorb(as_new(run(levels.subspan(1), number)));
    });
    return unflatten(last);
  }

  States run_in_bricks(const Trips& trips) const {
    const Index bricks = count_bricks(trips.cuts);
    const auto add_up = [&](const Index& count, const std::function<States(const Index&)>& states_of) {
      return unflatten(
          emitter_.repeat_for_sizes("brick", count, initial(), [&](const Index& number, const Values& carried) {
            return absorber(unflatten(carried))(as_new(states_of(number)));
          }));
    };
    return add_up(divide_up(bricks, kBlockTerms), [&](const Index& block) {
      return add_up(min(bricks - block * kBlockTerms, kBlockTerms), [&](const Index& number) {
        emitter_.enter_brick(trips.cuts, block * kBlockTerms + number);
        return run(trips.levels, 0);
      });
    });
  }

 private:
  Absorb absorber(States carried) const {
    return [this, before = std::move(carried)](Fresh fresh) { return flatten(merge(before, std::move(fresh))); };
  }

  States merge(const States& carried, Fresh fresh) const {
    States merged(reductions_.size());
    for (std::size_t r = 0; r < reductions_.size(); ++r) {
      const Reducer reducer(emitter_, reductions_[r]);
      for (int item = 0; item < items_; ++item) {
        std::vector<State>& states = fresh[r][item];
        // Where a CPU has too few states to hide latency with, the trips overlap only if the carried state comes last.
        const bool is_bottleneck = !emitter_.target().is_simt() && items_ < kStatesThatHideLatency;
        if (!carried.empty()) states.insert(is_bottleneck ? states.end() : states.begin(), carried[r][item]);
      }
      // A CPU goes term by term through all items, so that what they share is short-lived.
      const bool interleaves = !emitter_.target().is_simt() && Reducer::fields(reductions_[r]).size() == 1;
      for (std::size_t term = 1; interleaves && term < fresh[r][0].size(); ++term) {
        for (std::vector<State>& states : fresh[r])
          states[term] = reducer.merge(std::span(states).subspan(term - 1, 2));
      }
      for (const std::vector<State>& states : fresh[r])
        merged[r].push_back(reducer.merge(std::span(states).last(interleaves ? 1 : states.size())));
    }
    return merged;
  }

  static Fresh as_new(const States& states) {
    Fresh fresh(states.size());
    for (std::size_t r = 0; r < states.size(); ++r) {
      for (const State& state : states[r]) fresh[r].push_back({state});
    }
    return fresh;
  }

  Values initial() const {
    States states;
    for (const ir::Reduce& reduce : reductions_) states.emplace_back(items_, Reducer(emitter_, reduce).empty());
    Values values = flatten(states);
    for (Value& value : values) value = emitter_.broadcast(value, lanes_);
    return values;
  }

  static Values flatten(const States& states) {
    Values values;
    for (const std::vector<State>& tile : states) values.append_range(templates::flatten(tile));
    return values;
  }

  States unflatten(const Values& values) const {
    States states(reductions_.size());
    auto next = values.begin();
    for (std::size_t r = 0; r < reductions_.size(); ++r) {
      const auto first = std::exchange(next, next + std::ssize(Reducer::fields(reductions_[r])) * items_);
      states[r] = templates::unflatten({first, next}, items_);
      for (const State& state : states[r]) emitter_.named(name_of(reductions_[r]) + "_so_far", state.fields[0]);
    }
    return states;
  }

  Emitter& emitter_;
  std::span<const ir::Reduce> reductions_;
  int items_;
  int lanes_;
  const Visit& visit_;
};

}  // namespace

std::vector<State> terms_of(Evaluator& inner, const ir::Reduce& reduce, const std::vector<Condition>& inner_bounds) {
  Emitter& emitter = inner.emitter();
  const std::vector<Condition> padding = padding_tests(emitter.problem().program, reduce);
  std::vector<Condition> tests;
  std::vector<Expr> others;
  for (const Expr& part : ir::conjuncts(reduce.condition)) {
    const auto* test = part.as<ir::Test>();
    if (test == nullptr) others.push_back(part);
    if (test != nullptr && !std::ranges::contains(padding, test->condition)) tests.push_back(test->condition);
  }
  // Only the tests that a load would face in any case may guard it, or the taps of a window could not share loads.
  const bool is_window = !padding.empty();
  const Tile terms = inner.evaluate(reduce.term, is_window ? std::vector<Condition>{} : tests);
  const Tile passes = inner.evaluate(ir::conjunction(others));
  const Tile positions = inner.evaluate(ir::index_value(reduce.position));
  const Mask mask = Mask(inner.points()).within(inner_bounds).where(tests);

  const Reducer reducer(emitter, reduce);
  std::vector<State> states;
  states.reserve(terms.size());
  for (int item = 0; item < inner.points().items(); ++item) {
    const Value present = emitter.apply(ir::Operator::bit_and, {mask.item(item), passes[item]});
    states.push_back(reducer.of_term(terms[item], present, positions[item]));
  }
  return states;
}

Trips::Trips(int64_t trips, int terms, Cuts bricks) : cuts(std::move(bricks)) {
  for (int64_t most = std::max<int64_t>(kBlockTerms / terms, 16); trips > most; most = kBlockTerms) {
    // A block that divides the trips leaves no tail to mask.
    int64_t block = most;
    while (trips % block != 0 && block > most / 4) --block;
    if (trips % block != 0) block = ceil_div(trips, ceil_div(trips, most));
    levels.insert(levels.begin(), block);
    trips = ceil_div(trips, block);
  }
  levels.insert(levels.begin(), trips);
}

int64_t Trips::total() const { return std::ranges::fold_left(levels, int64_t{1}, std::multiplies<>()); }

States merge_trips(Emitter& emitter, std::span<const ir::Reduce> reductions, int items, int lanes, const Trips& trips,
                   const Visit& visit) {
  const TripMerger merger(emitter, reductions, items, lanes, visit);
  return trips.cuts.empty() ? merger.run(trips.levels, 0) : merger.run_in_bricks(trips);
}

States accumulate(const Evaluator& outer, std::span<const ir::Reduce> reductions, const Trips& trips, int inner_lanes,
                  const std::function<Values(const Index& trip, const LayoutBody&)>& inner) {
  Emitter& emitter = outer.emitter();
  const int items = outer.points().items();
  // A processor with true vectors carries a state for each lane. On a GPU that would only cost registers.
  const int carried_lanes = emitter.target().is_simt() ? 1 : inner_lanes;
  const auto fresh_at = [&](const ir::Layout& layout) {
    Evaluator evaluator = outer.nested(layout);
    const std::vector<Condition>& all_bounds = evaluator.points().layout().bounds;
    const std::vector<Condition> own_bounds(all_bounds.begin() + std::ssize(outer.points().layout().bounds),
                                            all_bounds.end());
    const int each = evaluator.points().items() / items;
    Fresh fresh;
    for (const ir::Reduce& reduce : reductions) {
      const std::vector<State> terms = terms_of(evaluator, reduce, own_bounds);
      fresh.emplace_back();
      for (auto first = terms.begin(); first != terms.end(); first += each) {
        std::vector<State> states(first, first + each);
        if (carried_lanes < inner_lanes) states = {Reducer(emitter, reduce).merge(states, {.lanes = inner_lanes})};
        fresh.back().push_back(std::move(states));
      }
    }
    return fresh;
  };
  const auto visit = [&](const Index& trip, const Absorb& absorb) {
    return inner(trip, [&](const ir::Layout& layout) {
      const auto pass = [&] {
        Fresh nothing;
        for (const ir::Reduce& reduce : reductions)
          nothing.emplace_back(items, std::vector{Reducer(emitter, reduce).empty()});
        return absorb(std::move(nothing));
      };
      const Value possible = trips.total() > 1 ? may_exist(emitter, layout) : emitter.boolean(true);
      return emitter.branch(possible, [&] { return absorb(fresh_at(layout)); }, pass);
    });
  };
  States states = merge_trips(emitter, reductions, items, outer.points().lanes() * carried_lanes, trips, visit);
  for (std::size_t r = 0; r < reductions.size(); ++r) {
    for (State& state : states[r]) state = Reducer(emitter, reductions[r]).merge({&state, 1}, {.lanes = carried_lanes});
  }
  return states;
}

Tile reduce_serially(const Evaluator& outer, const ir::Reduce& reduce) {
  constexpr int64_t kMostUnrolledItems = 32;
  Tiling tiling;
  int64_t items = outer.points().items();
  for (auto variable = reduce.variables.rbegin(); variable != reduce.variables.rend(); ++variable) {
    items *= std::min(variable->extent(), kMostUnrolledItems + 1);
    const int patch = items <= kMostUnrolledItems ? static_cast<int>(variable->extent()) : 1;
    tiling.axes.insert(tiling.axes.begin(), {.axis = axis_of(*variable, variable->extent()), .patch = patch});
    items = std::min(items, kMostUnrolledItems + 1);
  }
  const States states =
      accumulate(outer, {&reduce, 1}, Trips(tiling.steps(), tiling.items(), tiling.cuts()), 1,
                 [&](const Index& trip, const LayoutBody& body) { return body(tiling.layout(trip, 0)); });
  Tile tile;
  for (const State& state : states[0]) tile.push_back(Reducer(outer.emitter(), reduce).finish(state, reduce.reducer));
  return tile;
}

}  // namespace kiln::templates
