#include "templates/subtotals.h"

#include <algorithm>
#include <bit>

#include "templates/schedule.h"

namespace kiln::templates {

using ir::Condition;
using ir::Index;

namespace {

/// The threads of a work-group that have the same columns.
Team column_team(const Arrangement& arrangement) { return {arrangement.kept.threads, arrangement.reduced.threads}; }

}  // namespace

Subtotals::Subtotals(const Problem& problem, const Anchor& anchor, const Arrangement& arrangement, Memory& memory)
    : program_(problem.program), merging_(problem.group.totals->group), target_(problem.target) {
  int64_t parts = arrangement.groups();
  const auto results = static_cast<int64_t>(ir::points_of(merging_.domain));
  part_stride_ = results;
  position_ = anchor.total;
  if (!anchor.sums_columns()) {
    parts = arrangement.parts;
    for (const AxisTiling& tiled : arrangement.kept.axes) {
      if (anchor.total.uses(tiled.axis.variable())) continue;
      position_ = position_ + Index(tiled.axis.variable()) * (parts * results);
      parts *= tiled.axis.extent;
    }
  }

  const ir::Variable part("part", parts);
  std::vector<ir::Variable> indices = merging_.domain;
  indices.insert(indices.begin(), part);
  for (const ir::Totals::Sum& sum : problem.group.totals->sums) {
    const ir::Store store = add_stored_tensor(program_, "subtotals", indices, sum.node);
    memory.add_tensor(store.tensor, program_.tensors[store.tensor].type);
    buffers_.push_back({.name = "subtotals",
                        .element = sum.node.type(),
                        .elements = parts * results,
                        .argument = memory.locate(store.tensor),
                        .written = true});
    const ir::Expr total = ir::reduce(sum.node.as<ir::Reduce>()->reducer, {part}, ir::boolean(true), read_of(store));
    merging_ = replaced(std::move(merging_), sum.node, total);
  }
}

void Subtotals::write(const Evaluator& points, const States& states, const Index& part,
                      const std::vector<Condition>& only) const {
  for (std::size_t s = 0; s < buffers_.size(); ++s) {
    Tile tile;
    for (const State& state : states[s]) tile.push_back(state.fields[0]);
    store(points.points(), points.emitter().region(buffers_[s]), position_ + part * part_stride_,
          points.existing().within(only), tile);
  }
}

Steps Subtotals::merge(Memory& memory) const { return default_steps({program_, merging_, target_}, {}, memory); }

ColumnSums::ColumnSums(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement)
    : emitter_(emitter), anchor_(anchor), arrangement_(arrangement) {
  for (const ir::Reduce& sum : anchor.totals) {
    sums_.push_back(emitter.region({.name = "column_sums",
                                    .element = sum.term.type(),
                                    .space = kir::Space::thread,
                                    .elements = arrangement.points_in_group() / arrangement.threads()}));
  }
  sweep([&](const Evaluator& columns, const Index& trip) {
    const Points& points = columns.points();
    for (std::size_t s = 0; s < sums_.size(); ++s) {
      const Tile empty(points.items(), Reducer(emitter, anchor.totals[s]).empty().fields[0]);
      store(points, sums_[s], slot(points, trip), Mask(points), empty);
    }
  });
}

void ColumnSums::add(Evaluator& points, const Index& trip) const {
  const Points& own = points.points();
  for (std::size_t s = 0; s < sums_.size(); ++s) {
    const std::vector<State> terms = terms_of(points, anchor_.totals[s], own.layout().bounds);
    Tile tile = load(own, sums_[s], slot(own, trip), Mask(own), Fill::anything);
    for (std::size_t item = 0; item < tile.size(); ++item) {
      const State both[] = {{{tile[item]}}, terms[item]};
      tile[item] = Reducer(emitter_, anchor_.totals[s]).merge(both).fields[0];
    }
    store(own, sums_[s], slot(own, trip), Mask(own), tile);
  }
}

void ColumnSums::publish(const Subtotals& subtotals, const Index& part) const {
  const Team column = column_team(arrangement_);
  sweep([&](const Evaluator& columns, const Index& trip) {
    const Points& points = columns.points();
    States states;
    for (const Region& sum : sums_) {
      states.emplace_back();
      for (const kir::Value value : load(points, sum, slot(points, trip), Mask(points), Fill::anything))
        states.back().push_back({{value}});
    }
    subtotals.write(columns, merge_team(columns, anchor_.totals, std::move(states), column), part,
                    {Condition::zero(column.member(emitter_.thread_id()))});
  });
}

void ColumnSums::sweep(const std::function<void(const Evaluator&, const Index& trip)>& visit) const {
  const Index member = arrangement_.team().member(emitter_.thread_id());
  emitter_.repeat("trip", arrangement_.trips().total(), {}, [&](const Index& trip, const kir::Values&) {
    visit(Evaluator({emitter_, arrangement_.reduced.layout(trip, member), arrangement_.vector_width}), trip);
    return kir::Values{};
  });
}

Index ColumnSums::slot(const Points& points, const Index& trip) {
  const ir::Layout& layout = points.layout();
  return (trip * layout.items() + number_of(layout.registers)) * layout.lanes() + layout.lane;
}

Bands::Bands(const Anchor& anchor, const Tiling& row) : within{.repeats = row.repeats} {
  for (AxisTiling tiled : row.axes) {
    const bool chooses_band = anchor.total.uses(tiled.axis.variable());
    if (chooses_band) across.threads *= static_cast<int>(tiled.neighbours);
    tiled.neighbours = 1;
    (chooses_band ? across : within).axes.push_back(std::move(tiled));
  }
  within.threads = row.threads / across.threads;
}

bool can_make_subtotals(const Anchor& anchor, const Arrangement& arrangement) {
  if (!anchor.sums_columns()) {
    const Bands bands(anchor, arrangement.reduced);
    // A thread finds in local memory only the points that it has put there.
    const bool has_own_points =
        bands.across.steps() == 1 && bands.within.axes.size() == 1 && bands.within.items() == bands.within.repeats;
    return bands.across.lanes() == 1 && (!arrangement.staged || has_own_points);
  }
  // A thread must meet the same columns in every row.
  constexpr int64_t kMostColumns = 32768;
  const Tiling& kept = arrangement.kept;
  const bool is_skewed = std::ranges::any_of(arrangement.reduced.axes,
                                             [](const AxisTiling& tiled) { return static_cast<bool>(tiled.skew); });
  return !is_skewed && kept.items() * kept.lanes() == 1 && arrangement.parts == 1 && arrangement.members_adjacent &&
         std::has_single_bit(static_cast<unsigned>(kept.threads)) &&
         arrangement.points_in_group() * std::ssize(anchor.totals) <= 2 * kMostColumns;
}

int64_t subtotal_bytes(const Target& target, const Anchor& anchor, const Arrangement& arrangement) {
  int64_t bytes = 0;
  for (const ir::Reduce& sum : anchor.totals) {
    const Tiling& row = arrangement.reduced;
    const Bands bands(anchor, row);
    const int items = bands.across.items() * arrangement.kept.items();
    const Team team =
        anchor.sums_columns() ? column_team(arrangement) : Team{bands.within.threads, arrangement.team().stride};
    bytes += team.local_bytes(target, arrangement.threads(), sum, items * (anchor.sums_columns() ? row.repeats : 1),
                              bands.across.lanes() * arrangement.kept.lanes());
  }
  return bytes;
}

}  // namespace kiln::templates
