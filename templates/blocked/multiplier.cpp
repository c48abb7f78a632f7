#include "templates/blocked/multiplier.h"

#include <algorithm>
#include <span>
#include <utility>

namespace kiln::templates::blocked {

using ir::Condition;
using ir::Index;
using ir::Substitution;
using kir::Value;
using kir::Values;

namespace {

Substitution with(Substitution known, const ir::Variable& variable, const Index& value) {
  known.emplace_back(variable, value);
  return known;
}

/// How many steps of the innermost loop to put in one trip.
int64_t unrolling(int64_t steps) {
  for (const int64_t factor : {steps, int64_t{4}, int64_t{5}, int64_t{3}, int64_t{7}, int64_t{2}})
    if (factor <= 8 && steps % factor == 0) return factor;
  return 1;
}

/// Whether a row's next element is known to be another row's. Unrolled steps would then share those elements, in
/// registers that the sums need.
bool overlap_along(const std::vector<Index>& rows, const ir::Variable& offset) {
  return std::ranges::any_of(
      rows, [&](const Index& place) { return std::ranges::contains(rows, place.substitute({{offset, offset + 1}})); });
}

}  // namespace

BlockMultiplier::BlockMultiplier(Emitter& emitter, const Pairing& pairing, const Blocking& blocking,
                                 const TileBuffers& tile, const Corner& corner, Operands operands)
    : emitter_(emitter), pairing_(pairing), blocking_(blocking), tile_(tile), operands_(std::move(operands)) {
  Substitution dimensions;
  for (const Dimension& dimension : blocking.gemm.right.dimensions)
    dimensions.emplace_back(dimension.variable, dimension.position.substitute(tile.axes(corner)));
  for (const Condition& condition : blocking.gemm.right.conditions) {
    const Condition gate = condition.substitute(dimensions);
    if (gate.decide() != true && !gate.index().uses(tile.offset(blocking.lane_axis))) gates_.push_back(gate);
  }
}

Values BlockMultiplier::sums(const Substitution& counters, const Index& first_row) const {
  Rows rows;
  // Rows past the tile's last start again from its first.
  for (int row = 0; row < blocking_.height; ++row)
    rows.push_back(tile_.place_in_patch().substitute(tile_.offsets(blocking_.rows, first_row + row)));
  const Value zeros = emitter_.broadcast(emitter_.constant(blocking_.type, 0), blocking_.lanes);
  return sum_over(0, rows, counters, Values(int64_t{blocking_.height} * blocking_.vectors, zeros));
}

Values BlockMultiplier::sum_over(std::size_t level, const Rows& rows, const Substitution& counters,
                                 const Values& sums) const {
  const auto is_undecided = [&](const Condition& gate, std::size_t from) {
    return std::ranges::any_of(std::span(blocking_.depth).subspan(from),
                               [&](AxisId axis) { return gate.index().uses(tile_.offset(axis)); });
  };
  Value open = emitter_.boolean(true);
  for (const Condition& gate : gates_) {
    if (!is_undecided(gate, level) && (level == 0 || is_undecided(gate, level - 1)))
      open = emitter_.apply(ir::Operator::bit_and, {open, emitter_.test(gate.substitute(counters))});
  }
  const auto go_on = [&] {
    return level == blocking_.depth.size() ? add_terms(rows, counters, sums) : loop(level, rows, counters, sums);
  };
  return emitter_.branch(open, go_on, [&] { return sums; });
}

Values BlockMultiplier::loop(std::size_t level, const Rows& rows, const Substitution& counters,
                             const Values& initial) const {
  const ir::Variable& offset = tile_.offset(blocking_.depth[level]);
  const int64_t unrolled =
      level + 1 == blocking_.depth.size() && !overlap_along(rows, offset) ? unrolling(offset.extent()) : 1;
  return emitter_.repeat(offset.name(), offset.extent() / unrolled, initial, [&](const Index& trip, Values sums) {
    for (const Value sum : sums) emitter_.named("sum", sum);
    for (int64_t step = 0; step < unrolled; ++step)
      sums = sum_over(level + 1, rows, with(counters, offset, trip * unrolled + step), sums);
    return sums;
  });
}

Values BlockMultiplier::add_terms(const Rows& rows, const Substitution& counters, Values sums) const {
  const Index line = operands_.first_panel + tile_.place_in_panels().substitute(with(counters, tile_.column(), 0));
  Values rights;
  for (int64_t vector = 0; vector < blocking_.vectors; ++vector) {
    // Not shared, so that it stays in its loop.
    rights.push_back(
        emitter_.emit(kir::Load{emitter_.address(operands_.panels.buffer, line + vector * blocking_.lanes)},
                      kir::Type{blocking_.type, blocking_.lanes}));
  }
  auto sum = sums.begin();
  for (const Index& place : rows) {
    const Value left = emitter_.load(emitter_.address(operands_.patch.buffer, place.substitute(counters)));
    for (const Value right : rights) {
      *sum = emitter_.apply(ir::Operator::add, {*sum, pairing_.term(emitter_, left, right)});
      ++sum;
    }
  }
  return sums;
}

}  // namespace kiln::templates::blocked
