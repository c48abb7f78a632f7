#include "templates/blocked/results.h"

#include <algorithm>
#include <utility>

#include "templates/evaluator.h"
#include "templates/interior.h"
#include "templates/traverse.h"

namespace kiln::templates::blocked {

using ir::Condition;
using ir::Index;

Results::Results(Emitter& emitter, const Blocking& blocking, const TileBuffers& tile, const Corner& corner,
                 ir::Substitution extra)
    : emitter_(emitter), blocking_(blocking), tile_(tile), axes_(tile.axes(corner)), domain_(std::move(extra)) {
  for (const auto& [variable, index] : blocking.gemm.domain) domain_.emplace_back(variable, index.substitute(axes_));
}

void Results::write(const ir::Layout& points, const Region& sums, const Index& place) const {
  const Gemm& gemm = blocking_.gemm;
  ir::Layout layout = seen_as(points, domain_);
  for (const auto& [variable, index] : layout.coordinates)
    layout.bounds.push_back(Condition::less(index, variable.extent()));
  for (const AxisId axis : blocking_.job_axes()) {
    layout.bounds.push_back(
        Condition::less(axes_[axis].second.substitute(points.coordinates), gemm.axes[axis].extent()));
  }
  // Cells that reach past the tile read sums that they do not use, so the buffer is made long enough for them.
  const Index source = place.substitute(points.coordinates);
  int64_t& room = emitter_.kernel().buffers[sums.buffer].elements;
  room = std::max(room, source.range().high + blocking_.lanes);
  const Region readable = {sums.buffer, {0, room - 1}};
  split_interior(emitter_, layout, {}, {}, [&](const ir::Layout& cell) {
    Evaluator evaluator(Points(emitter_, cell, points.lanes() > 1 ? points.lanes() : blocking_.lanes));
    evaluator.define(gemm.sum, load(evaluator.points(), readable, source, Mask(evaluator.points()), Fill::anything));
    evaluator.store(emitter_.problem().group.stores);
    return kir::Values{};
  });
}

void Results::write_tile(const Region& sums) const {
  const ir::Store& store = emitter_.problem().group.stores.front();
  const ir::SizedType& type = emitter_.problem().program.tensors[store.tensor].type;
  const Index output = typical(position(type, store.subscripts)).substitute(domain_);
  const Index place = tile_.place_of_sum(tile_.number(blocking_.rows));
  std::vector<Side> sides;
  for (const AxisId axis : blocking_.job_axes()) {
    const ir::Variable& offset = tile_.offset(axis);
    sides.push_back({offset, place.coefficient(offset).value_or(0), std::abs(output.coefficient(offset).value_or(0))});
  }
  emitter_.comment("Write the results.");
  traverse(emitter_, sides, blocking_.lanes, [&](const ir::Layout& points) { write(points, sums, place); });
}

void Results::prefetch(const ir::Layout& points) const {
  const Problem& problem = emitter_.problem();
  const Points cell(emitter_, seen_as(points, domain_), blocking_.lanes);
  for (const ir::Store& store : problem.group.stores) templates::prefetch(cell, {store.tensor, store.subscripts});
  for (const ir::Expr& node : contraction::epilogue_nodes(problem.group, blocking_.gemm)) {
    if (const auto* access = node.as<ir::Access>()) templates::prefetch(cell, *access);
  }
}

}  // namespace kiln::templates::blocked
