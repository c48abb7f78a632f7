#include "templates/contraction/tile_space.h"

#include <algorithm>

namespace kiln::templates::contraction {

using ir::Index;
using ir::Substitution;

/// Fastest first. Neighbouring jobs share the left operand, which is the larger one, while it is in the cache.
constexpr Role kRolesOfJobs[] = {Role::column, Role::batch, Role::row};

Index define(kir::Builder& builder, const std::string& name, const Index& index) {
  if (index.as_constant() || index.as_variable()) return index;
  const ir::Variable variable(name, index.range());
  builder.bind(variable, builder.index(index));
  return variable;
}

Substitution operator+(Substitution a, const Substitution& b) {
  a.append_range(b);
  return a;
}

TileSpace::TileSpace(const Tiling& tiling, ir::Variable split)
    : tiling_(tiling), split_(std::move(split)), pairs_rows_(tiling.pairs_rows()), column_run_(tiling.column_run()) {
  const Gemm& gemm = tiling.gemm;
  for (AxisId axis = 0; axis < std::ssize(gemm.axes); ++axis) {
    offsets_.emplace_back(gemm.axes[axis].variable.name(), tiling.tiles[axis]);
    if (gemm.axes[axis].role == Role::depth && tiling.count(axis) > 1) step_axes_.push_back(axis);
  }
  std::ranges::sort(step_axes_, {}, [&](AxisId axis) { return gemm.left.stride(axis); });
  for (Role role : {Role::batch, Role::row, Role::column, Role::depth}) {
    orders_[static_cast<int>(role)] = tiling.order(role);
  }
  list_slices();
}

bool TileSpace::is_sliced(AxisId axis) const {
  return tiling_.gemm.axes[axis].role == Role::batch || tiling_.is_gated(axis);
}

void TileSpace::list_slices() {
  std::vector<Gate> factors;
  for (const Gate* gate : tiling_.gates) factors.push_back(*gate);
  for (AxisId axis : tiling_.gemm.axes_of(Role::batch)) {
    if (tiling_.is_gated(axis)) continue;
    Gate& all = factors.emplace_back(Gate{.axes = {axis}});
    for (int64_t value = 0; value < tiling_.tiles[axis]; ++value) all.open.push_back({value});
  }
  const Index batch = number(Role::batch);
  for (int64_t slice = 0; slice < tiling_.slices; ++slice) {
    Substitution values;
    for (int64_t rest = slice; const Gate& factor : factors) {
      const std::vector<int64_t>& combination = factor.open[rest % factor.open.size()];
      rest /= std::ssize(factor.open);
      for (std::size_t i = 0; i < combination.size(); ++i) values.emplace_back(offset(factor.axes[i]), combination[i]);
    }
    slices_.push_back({values, batch.substitute(values).constant()});
  }
}

Substitution TileSpace::offsets(Role role, const Index& number) const {
  Substitution digits;
  for (int64_t below = 1; AxisId axis : orders_[static_cast<int>(role)]) {
    digits.emplace_back(offset(axis), number / below % tiling_.tiles[axis]);
    below *= tiling_.tiles[axis];
  }
  return digits;
}

Index TileSpace::number(Role role) const {
  Index total;
  for (int64_t below = 1; AxisId axis : orders_[static_cast<int>(role)]) {
    total = total + Index(offset(axis)) * below;
    below *= tiling_.tiles[axis];
  }
  return total;
}

Index TileSpace::row_at(const Index& place) const {
  return pairs_rows_ ? place / 16 * 16 + place % 8 * 2 + place / 8 % 2 : place;
}

// A thread has two columns of each block of eight, so four threads share `4 * column_run_` columns.
Index TileSpace::column_at(const Index& place) const {
  const int64_t shared = 4 * column_run_;
  return place / shared * shared + place / 2 % 4 * column_run_ + place % shared / 8 * 2 + place % 2;
}

Index TileSpace::place_in_panel(const Index& slice) const {
  return place_in_panel(slice, number(Role::column), number(Role::depth));
}

Index TileSpace::place_in_panel(const Index& slice, const Index& column, const Index& depth) const {
  const int64_t shared = 4 * column_run_;
  const Index place =
      column / shared * shared + column % column_run_ / 2 * 8 + column / column_run_ % 4 * 2 + column % 2;
  return tiling_.panel.position(column_run_ == 2 ? column : place, slice * tiling_.slice_depth + depth);
}

Job TileSpace::locate_job(kir::Builder& builder, const Index& number) const {
  const Index job = define(builder, "job", min(number, tiling_.jobs() - 1));
  Corner corner(offsets_.size());
  int64_t below = 1;
  for (Role role : kRolesOfJobs) {
    for (AxisId axis : orders_[static_cast<int>(role)]) {
      const Index tile = define(builder, offset(axis).name() + "_tile", job / below % tiling_.count(axis));
      corner[axis] = tile * tiling_.gemm.axes[axis].advance(tiling_.tiles[axis]);
      below *= tiling_.count(axis);
    }
  }
  return {job, std::move(corner)};
}

Index TileSpace::jobs_inside(const Emitter& emitter) const {
  Index jobs = tiling_.jobs();
  int64_t below = 1;
  for (Role role : kRolesOfJobs) {
    for (AxisId axis : orders_[static_cast<int>(role)]) {
      jobs = jobs - (tiling_.count(axis) - tiles_inside(emitter, tiling_.gemm, axis, tiling_.tiles[axis])) * below;
      below *= tiling_.count(axis);
    }
  }
  return jobs;
}

Corner TileSpace::at_step(const Job& job, const Index& step) const {
  const Index place = split_of(job) * tiling_.steps + step;
  Corner corner = job.corner;
  for (int64_t below = 1; AxisId axis : step_axes_) {
    const Index tile = axis == step_axes_.back() ? place / below : place / below % tiling_.count(axis);
    corner[axis] = tile * tiling_.tiles[axis];
    below *= tiling_.count(axis);
  }
  return corner;
}

Index TileSpace::panel_number(const Corner& corner) const {
  Index total;
  int64_t below = 1;
  const auto add = [&](const std::vector<AxisId>& axes) {
    for (AxisId axis : axes) {
      total = total + corner[axis] / tiling_.tiles[axis] * below;
      below *= tiling_.count(axis);
    }
  };
  add(step_axes_);
  below = tiling_.steps * tiling_.splits;
  add(tiling_.gemm.axes_of(Role::column));
  add(tiling_.gemm.axes_of(Role::batch));
  return total;
}

int64_t TileSpace::panel_count() const {
  return tiling_.steps * tiling_.splits * tiling_.count(Role::column) * tiling_.count(Role::batch);
}

Substitution TileSpace::axes(const Corner& corner) const {
  Substitution result;
  for (AxisId axis = 0; axis < std::ssize(corner); ++axis) {
    result.emplace_back(tiling_.gemm.axes[axis].variable, corner[axis] + offset(axis));
  }
  return result;
}

ir::Layout TileSpace::results(const Job& job, const Substitution& offsets, std::vector<ir::Condition> in_tile) const {
  const Gemm& gemm = tiling_.gemm;
  ir::Layout layout{.coordinates = offsets + Substitution{{split_, split_of(job)}}, .bounds = std::move(in_tile)};
  Substitution values = axes(job.corner);
  for (AxisId axis = 0; axis < std::ssize(values); ++axis) {
    Index& value = values[axis].second;
    value = value.substitute(offsets);
    if (gemm.axes[axis].is_tap) layout.coordinates.push_back(values[axis]);
    if (gemm.axes[axis].role != Role::depth)
      layout.bounds.push_back(ir::Condition::less(value, gemm.axes[axis].extent()));
  }
  for (const auto& [variable, index] : gemm.domain) {
    const Index value = index.substitute(values);
    layout.coordinates.emplace_back(variable, value);
    if (index.range() == variable.range()) continue;
    layout.bounds.push_back(ir::Condition::non_negative(value));
    layout.bounds.push_back(ir::Condition::less(value, variable.extent()));
  }
  return layout;
}

}  // namespace kiln::templates::contraction
