#include "templates/traverse.h"

#include <algorithm>
#include <bit>

#include "templates/tiling.h"

namespace kiln::templates {
namespace {

/// Bounds the size of the code.
constexpr int kMostItems = 32;

/// Gives the lanes to the first side that can fill them. Shorter ones before it, such as stride phases, go whole into
/// the cell. Returns that side.
std::size_t place_lanes(std::vector<AxisTiling>& axes, int lanes) {
  std::size_t side = 0;
  for (int64_t run = 1; side + 1 < axes.size(); ++side) {
    const int64_t extent = axes[side].axis.extent;
    run *= extent;
    if (2 * extent > lanes || run > lanes || axes[side + 1].axis.extent <= extent) break;
    axes[side].patch = static_cast<int>(extent);
  }
  axes[side].lanes = static_cast<int>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(axes[side].axis.extent)));
  return side;
}

/// Extends the cell to about `length` consecutive elements of the source.
void follow_source(std::vector<AxisTiling>& axes, const std::vector<Side>& sides, int64_t length) {
  for (int64_t run = 1; 2 * run <= length;) {
    const auto next = std::ranges::find(sides, run, &Side::source_stride);
    if (next == sides.end()) return;
    AxisTiling& tiled = axes[next - sides.begin()];
    if (tiled.lanes > 1) return;
    const int others = Tiling{axes}.items() / tiled.patch;
    tiled.patch = std::max(tiled.patch,
                           static_cast<int>(std::min({tiled.axis.extent, length / run, int64_t{kMostItems / others}})));
    if (tiled.patch < tiled.axis.extent) return;
    run *= tiled.patch;
  }
}

}  // namespace

void traverse(Emitter& emitter, std::vector<Side> sides, int lanes,
              const std::function<void(const ir::Layout&)>& body) {
  ir::Substitution single;
  for (const Side& side : sides)
    if (side.position.extent() == 1) single.emplace_back(side.position, 0);
  std::erase_if(sides, [](const Side& side) { return side.position.extent() == 1; });
  std::ranges::sort(sides, {}, [](const Side& side) { return std::pair(side.destination_stride, side.position); });
  Tiling tiling;
  for (const Side& side : sides) tiling.axes.push_back({.axis = {{side.position}, side.position.extent()}});
  if (!sides.empty()) follow_source(tiling.axes, sides, tiling.axes[place_lanes(tiling.axes, lanes)].lanes);

  // One of the two places is in the cache. The loops follow the other, whose strides are the longer.
  const auto distance = [&](const AxisTiling& tiled) {
    const Side& side = *std::ranges::find(sides, tiled.axis.variable(), &Side::position);
    return std::pair(-side.source_stride, side.position);
  };
  const auto longest = [&](int64_t Side::* stride) {
    return sides.empty() ? 0 : std::ranges::max(sides, {}, stride).*stride;
  };
  std::ranges::reverse(tiling.axes);
  if (longest(&Side::source_stride) > longest(&Side::destination_stride)) std::ranges::sort(tiling.axes, {}, distance);

  std::vector<ir::Variable> cells;
  for (const AxisTiling& tiled : tiling.axes) cells.emplace_back(tiled.axis.variable().name(), tiled.cells());
  loop_nest(emitter, cells, [&](const ir::Substitution& counters) {
    ir::Index step;
    for (const auto& [cell, counter] : counters) step = step * cell.extent() + counter;
    ir::Layout layout = tiling.layout(step, 0);
    layout.coordinates.append_range(single);
    body(layout);
  });
}

ir::Layout seen_as(ir::Layout layout, ir::Substitution coordinates) {
  for (auto& [variable, index] : coordinates) index = index.substitute(layout.coordinates);
  layout.coordinates = std::move(coordinates);
  return layout;
}

int64_t spread_over_sets(int64_t length, DType type) {
  const int64_t line = kCacheLineBytes / size_of(type);
  return length % (4 * line) == 0 ? length + line : length;
}

void loop_nest(Emitter& emitter, std::span<const ir::Variable> variables,
               const std::function<void(const ir::Substitution&)>& body) {
  if (variables.empty()) return body({});
  emitter.repeat(variables[0].name(), variables[0].extent(), {}, [&](const ir::Index& counter, const kir::Values&) {
    loop_nest(emitter, variables.subspan(1), [&](ir::Substitution counters) {
      counters.emplace(counters.begin(), variables[0], counter);
      body(counters);
    });
    return kir::Values{};
  });
}

}  // namespace kiln::templates
