#include "templates/share.h"

#include <algorithm>
#include <utility>

namespace kiln::templates {

using ir::Condition;
using ir::Index;
using kir::Values;

namespace {

/// The one row of a step that a thread has after `deal_lanes`.
ir::Layout dealt_layout(const Arrangement& arrangement, const Index& step, const Index& thread) {
  const Index row = arrangement.merging_team().number(thread);
  const int lanes = arrangement.kept.lanes();
  ir::Layout layout = arrangement.kept.layout(step, row / lanes);
  const ir::Substitution own = {{std::exchange(layout.lane, {"lane", 1}), row % lanes}};
  for (auto& [variable, coordinate] : layout.coordinates) coordinate = coordinate.substitute(own);
  for (Condition& bound : layout.bounds) bound = bound.substitute(own);
  return layout;
}

}  // namespace

Share::Share(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement, const Index& step, ir::Layout rows,
             Index part)
    : emitter_(emitter),
      anchor_(anchor),
      arrangement_(arrangement),
      part_(std::move(part)),
      member_(arrangement.team().member(emitter.thread_id())),
      rows_({emitter, named(std::move(rows)), arrangement.vector_width}),
      merged_rows_(arrangement.deals_lanes() ? Points(emitter, dealt_layout(arrangement, step, emitter.thread_id()), 1)
                                             : rows_.points()) {
  if (arrangement.staged && anchor.stages.empty() && emitter.target().is_simt())
    stage_turned_inputs(rows_, anchor, arrangement.kept, step);
}

States Share::reduce(const Stage& stage) {
  std::vector<std::pair<ir::Expr, Region>> kept;
  for (const ir::Reduce& reduce : stage.reductions) {
    compute_invariants({&reduce.term, 1});
    if (!is_worth_keeping(reduce)) continue;
    kept.emplace_back(
        reduce.term,
        emitter_.region(
            {.name = "terms", .element = reduce.term.type(), .space = kir::Space::thread, .elements = slot_.extent()}));
  }
  const auto inner = [&](const Index& trip, const LayoutBody& add) {
    return along_row(trip, [&](const ir::Layout& layout) {
      Values states = add(layout);
      emitter_.when(may_exist(emitter_, layout), [&] {
        for (const auto& [term, region] : kept) {
          Evaluator points = rows_.nested(layout);
          templates::store(points.points(), region, slot_, Mask(points.points()), points.evaluate(term));
        }
      });
      return states;
    });
  };
  States states = accumulate(rows_, stage.reductions, arrangement_.trips(), arrangement_.reduced.lanes(), inner);
  for (const auto& [term, region] : kept) rows_.keep(term, region, slot_);
  look_at_next_row();
  for (std::size_t r = 0; arrangement_.deals_lanes() && r < states.size(); ++r)
    states[r] = {deal_lanes(emitter_, stage.reductions[r], states[r][0], arrangement_.team(), rows_.points().lanes())};
  return merge_team(merged_rows_, stage.reductions, std::move(states), arrangement_.merging_team());
}

void Share::publish(const Partials& partials, const States& states) {
  partials.write(merged_rows_, states, part_,
                 {Condition::zero(arrangement_.merging_team().member(emitter_.thread_id()))});
}

States Share::collect(const Partials& partials) { return partials.merge(merged_rows_, arrangement_.merging_team()); }

void Share::finish(const Stage& stage, const States& states) {
  for (const auto& [node, reduction] : stage.results) {
    const Reducer reducer(emitter_, stage.reductions[reduction]);
    const ir::Reduce& wanted = *node.as<ir::Reduce>();
    Tile tile;
    for (const State& state : states[reduction]) {
      kir::Value result = reducer.finish(state, wanted.reducer);
      if (arrangement_.deals_lanes())
        result = gather_lanes(emitter_, result, arrangement_.team(), rows_.points().lanes());
      tile.push_back(emitter_.named(name_of(wanted), result));
    }
    rows_.define(node, std::move(tile));
  }
}

void Share::store() {
  store_rows();
  if (anchor_.spread_stores.empty()) return;
  sweep_row([&](Evaluator& points, const Index&) { points.store(anchor_.spread_stores); });
}

void Share::store(const ColumnSums& sums) {
  store_rows();
  sweep_row([&](Evaluator& points, const Index& trip) {
    sums.add(points, trip);
    points.store(anchor_.spread_stores);
  });
}

/// Where the row's cells were dealt band by band, a thread meets here the very points that it has in registers.
void Share::store(const Subtotals& subtotals) {
  store_rows();
  const Bands bands(anchor_, arrangement_.reduced);
  const Team team{bands.within.threads, arrangement_.team().stride};
  const Index member = member_ % team.size;
  const Trips trips = arrangement_.staged
                          ? arrangement_.trips()
                          : Trips(ceil_div(bands.within.steps(), arrangement_.parts), bands.within.items());
  emitter_.repeat("band", bands.across.steps(), {}, [&](const Index& step, const Values&) {
    const Evaluator band = rows_.nested(bands.across.layout(step, member_ / team.size));
    const auto inner = [&](const Index& trip, const LayoutBody& add) {
      const ir::Layout& outer = band.points().layout();
      ir::Layout layout = bands.within.layout(part_ * trips.total() + trip, member, outer.coordinates);
      if (arrangement_.staged) {
        std::vector<ir::Variable> registers = layout.registers;
        registers.insert(registers.end(), outer.registers.begin() + std::ssize(rows_.points().layout().registers),
                         outer.registers.end());
        layout.coordinates.emplace_back(slot_, slot_of(trip, registers, layout.lane));
      }
      return split_interior(emitter_, layout, {}, {}, [&](const ir::Layout& cell) {
        Values states = add(cell);
        band.nested(cell).store(anchor_.spread_stores);
        return states;
      });
    };
    States states = accumulate(band, anchor_.totals, trips, bands.within.lanes(), inner);
    subtotals.write(band, merge_team(band, anchor_.totals, std::move(states), team), part_, {Condition::zero(member)});
    if (bands.across.steps() > 1 && team.size > 1) emitter_.barrier();  // The next band merges in the same memory.
    return Values{};
  });
}

void Share::store_rows() {
  rows_.store(anchor_.row_stores, {Condition::zero(member_), Condition::zero(part_)});
  for (const ir::Store& one : anchor_.spread_stores) compute_invariants({&one.value, 1});
}

void Share::read_from(std::span<const Turned> inputs) {
  for (const Turned& input : inputs) rows_.keep(input.access, input.region, input.position);
}

void Share::compute_invariants(std::span<const ir::Expr> roots) {
  if (emitter_.target().is_simt()) return;
  const auto varies = [&](const ir::Expr& node) { return node.uses_any(anchor_.reduced); };
  const auto enter = [&](const ir::Expr& node) { return varies(node) && node.as<ir::Apply>(); };
  for (const ir::Expr& node : ir::post_order(roots, enter)) {
    if (!varies(node)) rows_.evaluate(node);
  }
}

void Share::look_at_next_row() {
  if (!arrangement_.prefetches_next_row) return;
  const AxisTiling& rows = arrangement_.kept.axes.back();
  for (const Touch* input : row_inputs(anchor_))
    emitter_.look_ahead(input->tensor,
                        input->position.coefficient(rows.axis.variable()).value_or(0) * rows.cell_size());
}

std::vector<Region> Share::add_holders(Emitter& emitter, const Anchor& anchor, const Arrangement& arrangement) {
  std::vector<Region> holders;
  for (const Touch* input : row_inputs(anchor)) {
    holders.push_back(emitter.region({.name = "held_" + emitter.problem().program.tensors[input->tensor].name,
                                      .element = input->type->dtype,
                                      .space = kir::Space::local,
                                      .elements = arrangement.points_in_group()}));
  }
  return holders;
}

void Share::load_inputs() {
  for (const Touch* input : row_inputs(anchor_))
    rows_.nested(row_layout(0)).evaluate(input->access(), anchor_.guards_of(*input));
}

void Share::hold_inputs(std::span<const Region> holders) {
  constexpr int kLoadsInFlight = 16;
  const int64_t trips = arrangement_.trips().total();
  const int64_t batch = std::max(kLoadsInFlight / (rows_.points().items() * arrangement_.reduced.items()), 1);
  for (auto held = holders.begin(); const Touch* input : row_inputs(anchor_)) {
    for (int64_t first = 0; first < trips; first += batch) {
      std::vector<std::pair<Points, Tile>> loaded;
      for (int64_t trip = first; trip < std::min(first + batch, trips); ++trip) {
        Evaluator points = rows_.nested(row_layout(trip));
        loaded.emplace_back(points.points(), points.evaluate(input->access(), anchor_.guards_of(*input)));
      }
      for (const auto& [points, tile] : loaded) templates::store(points, *held, slot_, Mask(points), tile);
    }
    ++held;
  }
}

void Share::read_from(std::span<const Region> holders) {
  for (auto held = holders.begin(); const Touch* input : row_inputs(anchor_))
    rows_.keep(input->access(), *held++, slot_);
}

void Share::prefetch_inputs() {
  emitter_.repeat("trip", arrangement_.trips().total(), {}, [&](const Index& trip, const Values&) {
    const Points points = rows_.points().nested(row_layout(trip));
    for (const Touch* input : row_inputs(anchor_))
      prefetch(points, emitter_.tensor(input->tensor), input->position, anchor_.guards_of(*input));
    return Values{};
  });
}

void Share::sweep_row(const std::function<void(Evaluator&, const Index& trip)>& visit) {
  const Trips trips = arrangement_.trips();
  const auto make_trip = [&](const Index& trip, const Values&) {
    return along_row(trip, [&](const ir::Layout& layout) {
      emitter_.when(trips.total() > 1 ? may_exist(emitter_, layout) : emitter_.boolean(true), [&] {
        Evaluator points = rows_.nested(layout);
        visit(points, trip);
      });
      return Values{};
    });
  };
  if (trips.cuts.empty()) {
    emitter_.repeat("trip", trips.total(), {}, make_trip);
    return;
  }
  emitter_.repeat_for_sizes("brick", count_bricks(trips.cuts), {}, [&](const Index& brick, const Values&) {
    emitter_.enter_brick(trips.cuts, brick);
    return emitter_.repeat("trip", trips.total(), {}, make_trip);
  });
}

bool Share::is_worth_keeping(const ir::Reduce& reduce) const {
  constexpr int kLeastCost = 10;
  constexpr int64_t kMostBytes = 256 << 10;
  const Tiling& row = arrangement_.reduced;
  const bool fits = row.steps() * row.items() * row.lanes() * size_of(reduce.term.type()) <= kMostBytes;
  const bool is_one_row = arrangement_.kept.items() * arrangement_.kept.lanes() == 1 && arrangement_.parts == 1;
  const bool has_slots = row.cuts().empty() && (anchor_.totals.empty() || anchor_.sums_columns());
  if (emitter_.target().is_simt() || !fits || !is_one_row || row.steps() == 1 || !has_slots) return false;
  const auto outside_reductions = [](const ir::Expr& root) {
    return ir::post_order({&root, 1}, [](const ir::Expr& node) { return !node.as<ir::Reduce>(); });
  };
  int cost = 0;
  for (const ir::Expr& node : outside_reductions(reduce.term)) {
    if (const auto* apply = node.as<ir::Apply>()) cost += ir::info(apply->op).cost;
  }
  return cost >= kLeastCost && std::ranges::any_of(anchor_.spread_stores, [&](const ir::Store& one) {
           return std::ranges::contains(outside_reductions(one.value), reduce.term);
         });
}

ir::Layout Share::row_layout(const Index& trip) const {
  ir::Layout layout = named(arrangement_.reduced.layout(part_ * arrangement_.trips().total() + trip, member_,
                                                        rows_.points().layout().coordinates));
  if (arrangement_.staged || !emitter_.target().is_simt())
    layout.coordinates.emplace_back(slot_, slot_of(trip, layout.registers, layout.lane));
  return layout;
}

Index Share::slot_of(const Index& trip, const std::vector<ir::Variable>& registers, const ir::Variable& lane) const {
  const ir::Layout& outer = rows_.points().layout();
  const auto count = static_cast<int64_t>(ir::points_of(registers));
  const Index slot = (trip * outer.items() + number_of(outer.registers)) * count + number_of(registers);
  return (slot * arrangement_.threads() + emitter_.thread_id()) * (outer.lanes() * lane.extent()) + outer.lane + lane;
}

Values Share::along_row(const Index& trip, const LayoutBody& body) const {
  const ir::Layout layout = row_layout(trip);
  std::vector<Condition> tests = arrangement_.edges_along_rows() ? anchor_.survey.tests() : std::vector<Condition>();
  std::erase_if(tests,
                [&](const Condition& test) { return std::ranges::contains(rows_.points().layout().known, test); });
  const int64_t last = arrangement_.trips().total() - 1;
  if (emitter_.target().is_simt() || !tests.empty() || last == 0 || arrangement_.reduced.axes.size() > 1 ||
      !row_layout(0).bounds.empty() || !row_layout(last - 1).bounds.empty() || layout.bounds.empty())
    return split_interior(emitter_, layout, tests, anchor_.kept, body);
  // Only the last trip is short, so it is known which of its points exist.
  ir::Layout whole = layout;
  whole.bounds.clear();
  return emitter_.branch(
      emitter_.test(Condition::less(trip, last)), [&] { return body(whole); }, [&] { return body(row_layout(last)); });
}

ir::Layout Share::named(ir::Layout layout) const {
  ir::Substitution first = layout.item(0);
  first.emplace_back(layout.lane, 0);
  for (const auto& [variable, coordinate] : layout.coordinates)
    emitter_.name_index(variable.name(), coordinate.substitute(first));
  return layout;
}

}  // namespace kiln::templates
