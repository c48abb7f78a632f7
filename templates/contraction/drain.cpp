#include "templates/contraction/drain.h"

#include <algorithm>
#include <numeric>
#include <span>

namespace kiln::templates::contraction {
namespace {

using ir::Index;
using ir::Variable;

/// A thread takes about this many results in one trip, so that their loads and their arithmetic overlap.
constexpr int64_t kResultsAtOnce = 32;

/// Leaves at most `items` items in the layout, and returns the variable that counts the trips over the others.
Variable roll_up(ir::Layout& layout, int64_t items) {
  std::vector<std::pair<Variable, Variable>> rolled;  // A register, and the part of it that stays one.
  int64_t trips = 1;
  for (auto whole = layout.registers.rbegin(); whole != layout.registers.rend(); ++whole) {
    int64_t kept = std::clamp<int64_t>(items, 1, whole->extent());
    while (whole->extent() % kept != 0) --kept;
    items /= kept;
    trips *= whole->extent() / kept;
    rolled.emplace_back(*whole, Variable(whole->name(), kept));
    *whole = rolled.back().second;
  }
  const Variable trip("trip", trips);
  ir::Substitution parts;
  for (int64_t below = 1; const auto& [whole, kept] : rolled) {
    const int64_t count = whole.extent() / kept.extent();
    parts.emplace_back(whole, Index(trip) / below % count * kept.extent() + kept);
    below *= count;
  }
  for (auto& [variable, index] : layout.coordinates) index = index.substitute(parts);
  for (ir::Condition& bound : layout.bounds) bound = bound.substitute(parts);
  return trip;
}

/// Makes one position of the first few, while they are too short for a run of threads, as stride phases are. Gives them
/// in terms of it.
ir::Substitution join_short_first(std::vector<Variable>& positions) {
  int64_t length = 1;
  auto end = positions.begin();
  while (end != positions.end() && length < kShortestRun) length *= end++->extent();
  if (end - positions.begin() < 2) return {};
  const Variable joined(end[-1].name(), length);
  ir::Substitution parts;
  for (int64_t below = 1; const Variable& position : std::span(positions.begin(), end)) {
    parts.emplace_back(position, Index(joined) / below % position.extent());
    below *= position.extent();
  }
  positions.insert(positions.erase(positions.begin(), end), joined);
  return parts;
}

}  // namespace

Drain::Drain(Emitter& emitter, const TileSpace& space)
    : emitter_(emitter),
      space_(space),
      tiling_(space.tiling()),
      held_(tiling_.tray_holds == TrayHolds::results ? emitter.problem().group.stores.front().value
                                                     : tiling_.gemm.sum) {
  const Tray tray = tiling_.tray();
  region_ = emitter.region({"tray", held_.type(), kir::Space::local, tray.elements});
  for (const auto& [axis, pitch] : tray.pitches) place_ = place_ + Index(space.offset(axis)) * pitch;
}

void Drain::fill(Evaluator& evaluator, const std::vector<ir::Condition>& in_tile) const {
  const Points& points = evaluator.points();
  store(points, region_, place_, Mask(points).within(in_tile), evaluator.evaluate(held_));
}

void Drain::for_results(const Crew& crew, const Job& job, const Action& action) const {
  // A thread takes one vector's worth of neighbours, which may span several short axes. A vector that could not be
  // stored whole would only push the threads' stores apart.
  const int bytes = size_of(held_.type());
  const int vector = std::min(kChunkBytes / bytes, tiling_.gemm.output_alignment);
  std::vector<Variable> positions;
  std::vector<Variable> neighbours;
  ir::Substitution offsets;
  for (int64_t room = vector; const AxisId axis : tiling_.output_order()) {
    const Axis& along = tiling_.gemm.axes[axis];
    const int64_t length = along.results(tiling_.tiles[axis]);
    const int64_t run = length <= room ? length : std::gcd(length, room);
    room = run == length ? room / run : 1;
    const Variable position(along.variable.name(), length / run);
    if (position.extent() > 1) positions.push_back(position);
    neighbours.insert(neighbours.begin(), {along.variable.name(), run});
    offsets.emplace_back(space_.offset(axis), Index(position) * run + neighbours.front() + along.first_result);
  }
  const ir::Substitution joined = join_short_first(positions);
  for (auto& [variable, index] : offsets) index = index.substitute(joined);
  ir::Layout dealt = sweep(positions, 1, crew, std::max(kShortestRun, kBankBytes / 2 / vector / bytes));
  dealt.registers.append_range(neighbours);
  for (auto& [variable, index] : offsets) index = index.substitute(dealt.coordinates);
  dealt.coordinates = std::move(offsets);
  const Variable trip = roll_up(dealt, kResultsAtOnce);

  ir::Layout layout = space_.results(job, dealt.coordinates, dealt.bounds);
  layout.registers = dealt.registers;
  emitter_.repeat("trip", trip.extent(), {}, [&](const Index& counter, const kir::Values&) {
    if (trip.extent() > 1) emitter_.bind(trip, emitter_.index(counter));
    action(Points(emitter_, layout, tiling_.vector_width), dealt.bounds);
    return kir::Values{};
  });
}

Tile Drain::read(const Points& points, const std::vector<ir::Condition>& in_tile) const {
  std::vector<Index> places = {place_};
  for (const Spread& spread : tiling_.gemm.spreads) {
    const Variable& tap = space_.offset(spread.tap);
    const Index distance = *place_.coefficient(tap) + spread.step * *place_.coefficient(space_.offset(spread.row));
    for (std::size_t i = 0, before = places.size(); i < before * (tap.extent() - 1); ++i) {
      places.push_back(places[i] + distance);
    }
  }
  Tile total;
  for (const Index& place : places) {
    Tile part = load(points, region_, place, Mask(points).within(in_tile), Fill::anything);
    for (std::size_t i = 0; i < total.size(); ++i) part[i] = emitter_.apply(ir::Operator::add, {total[i], part[i]});
    total = std::move(part);
  }
  return total;
}

void Drain::prefetch(const Crew& crew, const Job& job) const {
  if (tiling_.gemm.inputs_of_each_result.empty()) return;
  for_results(crew, job, [&](const Points& points, const auto&) { prefetch_inputs(points, tiling_); });
}

void Drain::empty(const Crew& crew, const Job& job) const {
  for_results(crew, job, [&](const Points& points, const std::vector<ir::Condition>& in_tile) {
    Evaluator evaluator(points);
    evaluator.define(held_, read(points, in_tile));
    evaluator.store(emitter_.problem().group.stores);
  });
}

void prefetch_inputs(const Points& points, const Tiling& tiling) {
  if (tiling.splits > 1) return;  // Only the kernel that adds up the parts reads them.
  for (const ir::Expr& input : tiling.gemm.inputs_of_each_result) prefetch(points, *input.as<ir::Access>());
}

}  // namespace kiln::templates::contraction
