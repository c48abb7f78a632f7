#include "templates/scatter/segments.h"

#include <algorithm>

#include "templates/candidates.h"
#include "templates/partials.h"
#include "templates/scatter/sorting.h"
#include "templates/solo.h"

namespace kiln::templates::scatter {
namespace {

using ir::Condition;
using ir::Expr;
using ir::Index;
using ir::Operator;
using ir::Variable;
using kir::Value;
using kir::Values;

/// Level 0 has an element for each term, and each further level one for each block of the one below.
constexpr int64_t kBlock = 64;
constexpr int64_t kLongestTopLevel = 1024;

/// The variables of the domain, besides the bins, that the keys use. Each of their points has bins of its own.
std::vector<Variable> keyed_batch(const Scatter& scatter, std::vector<Variable> domain) {
  std::erase_if(domain, [&](const Variable& each) { return scatter.is_bin(each) || !scatter.moves_keys(each); });
  return domain;
}

/// The value of an `i32` that all of a thread's points share, or 0 if they do not exist.
Variable shared_number(Evaluator& points, const Expr& value, std::string name, int64_t greatest) {
  Emitter& emitter = points.emitter();
  Variable variable(std::move(name), greatest + 1);
  emitter.bind(variable, emitter.select(points.existing().element(0, 0), emitter.lane(points.evaluate(value)[0], 0),
                                        emitter.constant(DType::i32, 0)));
  return variable;
}

/// The sorted terms of one scatter.
class Segments {
 public:
  Segments(Preparation& preparation, const ir::Group& group, const Scatter& scatter, const Knobs& knobs)
      : scatter_(scatter),
        knobs_(knobs),
        bins_(joined(keyed_batch(scatter, group.domain), scatter.bins())),
        bin_("bin", count_of(bins_) + 1),
        sorted_(sort_pairs(preparation, unsorted(keyed_batch(scatter, group.domain)), count_of(bins_))),
        start_(preparation.run(preparation.add_tensor("starts", {bin_}, count_below(sorted_, bin_)))) {
    while (length(blocks_.size()) > kLongestTopLevel) add_level(preparation, preparation.problem(group));
  }

  /// The states at a thread's points, which are all of one bin.
  std::vector<State> reduce(Evaluator& points) const {
    const auto start_of = [&](const Index& bin, const char* name) -> Index {
      return shared_number(points, ir::substitute(start_, {{bin_, bin}}), name, length(0));
    };
    Index begin = start_of(number_of(bins_), "begin");
    Index end = start_of(number_of(bins_) + 1, "end");
    std::vector<State> states = empty(points);
    for (std::size_t level = 0; level < blocks_.size(); ++level) {
      const Index first = divide_up(begin, kBlock);
      const Index last = max(end / kBlock, first);
      states = take(points, level, {begin, end, first * kBlock, (last - first) * kBlock}, states);
      begin = first;
      end = last;
    }
    return take(points, blocks_.size(), {begin, end, end, 0}, states);
  }

 private:
  /// Elements of a level, but for a gap that the next level covers.
  struct Range {
    Index begin;
    Index end;
    Index gap_begin;
    Index gap_length;
  };

  Pairs unsorted(const std::vector<Variable>& batch) const {
    const std::vector<Variable> all = joined(batch, scatter_.terms.variables);
    const Variable place("place", count_of(all));
    return {place, ir::substitute(scatter_.named_bin(batch), digits_of(place, all)),
            ir::cast(DType::i32, ir::index_value(Index(place) % count_of(scatter_.terms.variables)))};
  }

  static int64_t terms_in_element(std::size_t level) { return level == 0 ? 1 : kBlock * terms_in_element(level - 1); }
  int64_t length(std::size_t level) const { return sorted_.place.extent() / terms_in_element(level); }

  std::vector<State> empty(const Evaluator& points) const {
    return {static_cast<std::size_t>(points.points().items()), Reducer(points.emitter(), scatter_.terms).empty()};
  }

  void add_level(Preparation& preparation, const Problem& problem) {
    const std::size_t below = blocks_.size();
    const Variable block("block", length(below + 1));
    std::vector<Axis> axes = axes_in_store_order(problem);
    const bool ends_in_row = !scatter_.moves_keys(axes.back().variable());
    std::erase_if(axes, [&](const Axis& axis) { return scatter_.moves_keys(axis.variable()); });
    blocks_.emplace_back(preparation.memory, std::span(&scatter_.terms, 1), axes, block.extent(), false, false);
    axes.insert(axes.begin(), {{block}, block.extent()});
    const int width = knob(knobs_, "vector_width");
    const Solo solo{tile_axes(axes, knob(knobs_, "threads"), ends_in_row ? width : 1), width, {block}};
    preparation.steps.emplace_back(solo.kernel(problem, preparation.memory, [&](Evaluator& row, const auto& pieces) {
      reduce_block(row, below, pieces.front());
    }));
  }

  void reduce_block(Evaluator& row, std::size_t below, const Index& block) const {
    Emitter& emitter = row.emitter();
    const int64_t terms = terms_in_element(below + 1);
    const auto key_at = [&](const Index& place, const char* name) {
      return shared_number(row, ir::substitute(sorted_.key, {{sorted_.place, place}}), name, count_of(bins_));
    };
    const Variable first = key_at(block * terms, "first_bin");
    const Variable last = key_at(block * terms + (terms - 1), "last_bin");
    const Index bin = min(first, count_of(bins_) - 1);
    emitter.when(emitter.test(Condition::zero(last - bin)), [&] {
      const Evaluator points = row.nested({.coordinates = digits_of(bin, bins_)});
      const Index end = block * kBlock + kBlock;
      blocks_[below].write(points, {take(points, below, {block * kBlock, end, end, 0}, empty(points))}, block, {});
    });
  }

  /// Merges a range of elements into the states.
  std::vector<State> take(const Evaluator& points, std::size_t level, const Range& range,
                          const std::vector<State>& states) const {
    Emitter& emitter = points.emitter();
    const Variable slot("slot", knob(knobs_, "items"));
    const Index count = range.end - range.begin - range.gap_length;
    const auto trip = [&](const Index& number, const Values& carried) {
      const Index taken = number * slot.extent() + slot;
      const Evaluator slots = points.nested({.registers = {slot}, .bounds = {Condition::less(taken, count)}});
      const std::vector<State> fresh = elements(slots, level, places(slots.points(), range, range.begin + taken));
      std::vector<State> merged = unflatten(carried, states.size());
      for (std::size_t i = 0; i < fresh.size(); ++i) {
        State& state = merged[i / slot.extent()];
        state = Reducer(emitter, scatter_.terms).merge({{state, fresh[i]}});
      }
      return flatten(merged);
    };
    Values initial = flatten(states);
    for (Value& field : initial) field = emitter.broadcast(field, points.points().lanes());
    return unflatten(emitter.repeat_for_sizes("trip", divide_up(count, slot.extent()), initial, trip), states.size());
  }

  static Tile places(const Points& slots, const Range& range, const Index& without_gap) {
    Emitter& emitter = slots.emitter();
    Tile tile;
    for (const Index& place : slots.at(without_gap)) {
      const auto number = [&](const Index& index) { return emitter.cast(DType::u32, emitter.index(index)); };
      tile.push_back(emitter.select(emitter.test(Condition::less(place, range.gap_begin)), number(place),
                                    number(place + range.gap_length)));
    }
    return tile;
  }

  /// The states of a level's elements, which are present where the last bound of the slots holds.
  std::vector<State> elements(const Evaluator& slots, std::size_t level, const Tile& places) const {
    Emitter& emitter = slots.emitter();
    const std::vector<Condition> is_taken = {slots.points().layout().bounds.back()};
    const Variable place("place", length(level));
    Evaluator listed(slots.points().with(place, places));
    const Mask present = Mask(slots.points()).within(is_taken);
    if (level > 0) {
      std::vector<State> states = blocks_[level - 1].read(listed, place)[0];
      for (int item = 0; item < std::ssize(states); ++item) states[item].present = present.item(item);
      return states;
    }
    Tile numbers = listed.evaluate(ir::substitute(sorted_.value, {{sorted_.place, place}}));
    for (Value& number : numbers) number = emitter.lane(number, 0);
    const Variable term("term", count_of(scatter_.terms.variables));
    const Evaluator numbered(slots.points().with(term, numbers));
    Evaluator terms = numbered.nested({.coordinates = digits_of(term, scatter_.terms.variables)});
    return terms_of(terms, scatter_.terms, is_taken);
  }

  const Scatter& scatter_;
  const Knobs& knobs_;
  std::vector<Variable> bins_;  ///< With the batch that the keys use.
  Variable bin_;                ///< Numbers them, and the bin of the terms that have none.
  Pairs sorted_;
  Expr start_;                    ///< Of the segment of `bin_`.
  std::vector<Partials> blocks_;  ///< The levels above 0.
};

}  // namespace

bool can_sort(const Scatter& scatter, const Problem& problem) {
  const double most = 0x1p30 / points_of(keyed_batch(scatter, problem.group.domain));
  return problem.target.max_threads >= kSortingThreads && points_of(scatter.bins()) < most &&
         points_of(scatter.terms.variables) < most;
}

void reduce_segments(Preparation& preparation, const ir::Group& group, const std::vector<Scatter>& scatters,
                     const Knobs& knobs) {
  std::vector<Segments> segments;
  segments.reserve(scatters.size());
  for (const Scatter& scatter : scatters) segments.emplace_back(preparation, group, scatter, knobs);
  const Problem problem = preparation.problem(group);
  const std::vector<Axis> axes = axes_in_store_order(problem);
  const auto moves_keys = [&](const Scatter& scatter) { return scatter.moves_keys(axes.back().variable()); };
  const int width = knob(knobs, "vector_width");
  const Solo solo{tile_axes(axes, knob(knobs, "threads"), std::ranges::any_of(scatters, moves_keys) ? 1 : width),
                  width};
  preparation.steps.emplace_back(solo.kernel(problem, preparation.memory, [&](Evaluator& points, const auto&) {
    for (std::size_t s = 0; s < scatters.size(); ++s)
      define_result(points, scatters[s].node, segments[s].reduce(points));
    points.store(group.stores);
  }));
}

}  // namespace kiln::templates::scatter
