#include "templates/blocked/tile.h"

#include <algorithm>

namespace kiln::templates::blocked {

using ir::Index;

TileBuffers::TileBuffers(const Blocking& blocking)
    : blocking_(blocking),
      gemm_(blocking.gemm),
      block_("block", blocking.tiles[blocking.lane_axis] / blocking.width()),
      column_("column", blocking.width()),
      pitches_{1} {
  for (AxisId axis = 0; axis < std::ssize(gemm_.axes); ++axis)
    offsets_.emplace_back(gemm_.axes[axis].variable.name(), blocking.tiles[axis]);
  for (const int64_t reach : blocking.patch_shape())
    pitches_.push_back(spread_over_sets(pitches_.back() * reach, blocking.type));
}

ir::Substitution TileBuffers::offsets(const Axes& axes, const Index& number) const {
  ir::Substitution result;
  int64_t weight = blocking_.size(axes);
  for (const AxisId axis : axes) {
    weight /= blocking_.tiles[axis];
    result.emplace_back(offsets_[axis], number / weight % blocking_.tiles[axis]);
  }
  return result;
}

Index TileBuffers::number(const Axes& axes) const {
  Index result;
  for (const AxisId axis : axes) result = result * blocking_.tiles[axis] + offsets_[axis];
  return result;
}

Corner TileBuffers::locate(Corner corner, const Axes& axes, const Index& number) const {
  corner.resize(gemm_.axes.size());
  int64_t weight = blocking_.count(axes);
  for (const AxisId axis : axes) {
    const int64_t count = blocking_.count({axis});
    weight /= count;
    corner[axis] = number / weight % count * blocking_.tiles[axis];
  }
  return corner;
}

ir::Substitution TileBuffers::axes(const Corner& corner) const {
  ir::Substitution result;
  for (AxisId axis = 0; axis < std::ssize(gemm_.axes); ++axis)
    result.emplace_back(gemm_.axes[axis].variable, corner[axis] + offsets_[axis]);
  return result;
}

Index TileBuffers::place_in_patch() const {
  Index place;
  for (std::size_t d = 0; d < gemm_.left.dimensions.size(); ++d) {
    for (const Dimension::Member& member : gemm_.left.dimensions[d].members) {
      const int64_t tile = blocking_.tiles[member.axis];
      const Index offset = offsets_[member.axis];
      const Index along = tile == member.extent ? member.part.substitute({{gemm_.axes[member.axis].variable, offset}})
                                                : offset * member.step.value_or(0);
      place = place + (along - member.span(tile).low) * pitches_[d];
    }
  }
  return place;
}

Index TileBuffers::place_in_panels() const {
  const Index panel = number(blocking_.outer) * block_.extent() + block_;
  return (panel * blocking_.size(blocking_.depth) + number(blocking_.depth)) * column_.extent() + column_;
}

Index TileBuffers::place_of_sum(const Index& row) const {
  const int64_t rows = round_up(blocking_.size(blocking_.rows), blocking_.height);
  return (number(blocking_.outer) * rows + row) * blocking_.tiles[blocking_.lane_axis] + offsets_[blocking_.lane_axis];
}

Copy TileBuffers::patch(const Corner& corner) const {
  const std::vector<int64_t> shape = blocking_.patch_shape();
  std::vector<Side> sides;
  ir::Substitution dimensions;
  Index place;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    const Dimension& dimension = gemm_.left.dimensions[d];
    const ir::Variable position(dimension.variable.name(), shape[d]);
    Index index = position;
    for (const Dimension::Member& member : dimension.members) {
      const int64_t tile = blocking_.tiles[member.axis];
      const ir::Variable& axis = gemm_.axes[member.axis].variable;
      index = index + member.span(tile).low +
              (tile == member.extent ? Index(0) : member.part.substitute({{axis, corner[member.axis]}}));
    }
    sides.push_back({position, std::abs(dimension.stride), pitches_[d]});
    dimensions.emplace_back(dimension.variable, index);
    place = place + Index(position) * pitches_[d];
  }
  return {blocking_, gemm_.left, std::move(sides), std::move(dimensions), place};
}

Copy TileBuffers::panels(const Corner& corner, const Index& start) const {
  const Index place = start + place_in_panels();
  const ir::Substitution split = {{offsets_[blocking_.lane_axis], Index(block_) * column_.extent() + column_}};
  const auto side = [&](const ir::Variable& position, int64_t stride) {
    return Side{position, stride, place.coefficient(position).value_or(0)};
  };
  std::vector<Side> sides;
  ir::Substitution dimensions;
  for (const Dimension& dimension : gemm_.right.dimensions) {
    dimensions.emplace_back(dimension.variable, dimension.position.substitute(axes(corner)).substitute(split));
    if (dimension.members.empty()) continue;
    const AxisId axis = dimension.members.front().axis;
    const int64_t stride = std::abs(dimension.stride);
    sides.push_back(side(axis == blocking_.lane_axis ? column_ : offsets_[axis], stride));
    if (axis == blocking_.lane_axis) sides.push_back(side(block_, stride * column_.extent()));
  }
  return {blocking_, gemm_.right, std::move(sides), std::move(dimensions), place};
}

}  // namespace kiln::templates::blocked
