#include "templates/blocked/blocking.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "templates/candidates.h"

namespace kiln::templates::blocked {
namespace {

using contraction::Role;

/// A tile takes so many consecutive elements of each tensor where it can. Between shorter runs, a processor would fetch
/// ahead what another is writing.
constexpr int64_t kShortestRun = 256;

/// A tile of about `most` that leaves little or nothing over at the end of the axis.
int64_t even_tile(int64_t extent, int64_t most) {
  for (int64_t tile = std::min(extent, most + most / 4); tile > most / 2; --tile)
    if (extent % tile == 0) return tile;
  return ceil_div(extent, ceil_div(extent, most));
}

bool is_in_window(const Gemm& gemm, AxisId axis) {
  return std::ranges::any_of(gemm.left.dimensions, [&](const Dimension& dimension) {
    return dimension.members.size() > 1 && std::ranges::contains(dimension.members, axis, &Dimension::Member::axis);
  });
}

Axes joined(Axes first, const Axes& second) {
  first.append_range(second);
  return first;
}

double output_run_bytes(const Blocking& blocking) {
  int64_t run = 1;
  for (bool is_whole = true; is_whole;) {
    const auto next =
        std::ranges::find_if(blocking.gemm.axes, [&](const auto& axis) { return axis.output_stride == run; });
    if (next == blocking.gemm.axes.end()) break;
    const int64_t tile = blocking.tiles[next - blocking.gemm.axes.begin()];
    is_whole = tile >= next->extent();
    run *= std::min(tile, next->extent());
  }
  return static_cast<double>(run * size_of(blocking.type));
}

}  // namespace

std::optional<AxisId> lane_axis_of(const Gemm& gemm) {
  const Axes columns = gemm.axes_of(Role::column);
  if (columns.empty()) return std::nullopt;
  return std::ranges::max(columns, {}, [&](AxisId axis) { return gemm.axes[axis].extent(); });
}

Blocking::Blocking(const Gemm& product, const Target& target, const Knobs& knobs)
    : gemm(product),
      type(gemm.sum.type()),
      lane_axis(lane_axis_of(gemm).value()),
      outer(joined(gemm.axes_of(Role::batch), gemm.axes_of(Role::column))),
      rows(gemm.axes_of(Role::row)),
      depth(gemm.axes_of(Role::depth)),
      tiles(gemm.axes.size(), 1),
      shares_panels(knobs.at("pack") != 0),
      writes_blocks(gemm.axes[lane_axis].output_stride == 1) {
  std::erase(outer, lane_axis);
  choose_block(target, knob(knobs, "vector_width"));
  const int64_t blocks = ceil_div(gemm.axes[lane_axis].extent(), width());
  tiles[lane_axis] = even_tile(blocks, ceil_div(knob(knobs, "columns"), width())) * width();
  for (const AxisId axis : outer) {
    int64_t nearest = kShortestRun;
    for (const int64_t stride : {gemm.axes[axis].output_stride, gemm.left.stride(axis)})
      if (stride > 0) nearest = std::min(nearest, stride);
    // Stride phases, which are few, share their patch.
    const int64_t extent = gemm.axes[axis].extent();
    const bool is_phase = extent <= 8 && (is_in_window(gemm, axis) || gemm.left.stride(axis) == 0);
    if (is_phase || !gemm.axes[axis].indivisible)
      tiles[axis] = is_phase ? extent : even_tile(extent, kShortestRun / nearest);
  }
  fill(rows, knob(knobs, "rows"));
  fill(depth, knob(knobs, "depth"));
  splits = ceil_div(count(depth), ceil_div(count(depth), knob(knobs, "splits")));

  std::ranges::sort(rows, {}, [&](AxisId axis) { return std::pair(-gemm.left.stride(axis), axis); });
  // A job skips the blocks past the end of a lone axis, so only the last tile needs a part of one.
  if (rows.size() == 1 && count(rows) > 1 && !gemm.axes[rows[0]].indivisible)
    tiles[rows[0]] = round_up(tiles[rows[0]], height);
  std::ranges::sort(depth, {}, [&](AxisId axis) { return std::pair(tiles[axis], axis); });
}

/// The block takes most of the registers, and has enough sums to hide the latency of two multiply-adds a cycle.
void Blocking::choose_block(const Target& target, int vector_width) {
  const int64_t columns = gemm.axes[lane_axis].extent();
  lanes = static_cast<int>(std::min<uint64_t>(vector_width, std::bit_ceil<uint64_t>(columns)));
  const int registers = target.register_bytes / std::max(target.vector_bytes, lanes * size_of(type));
  const int64_t needed = ceil_div(columns, lanes);
  vectors = static_cast<int>(ceil_div(needed, ceil_div(needed, std::max(registers / 8, 1))));
  const int64_t most = std::clamp(registers * 3 / 4 / vectors, 1, 8);
  const int64_t all_rows = gemm.extent(Role::row);
  height = static_cast<int>(ceil_div(all_rows, ceil_div(all_rows, most)));
}

/// Windows come first, since their axes share elements, and then what lies closest in memory.
void Blocking::fill(Axes axes, int64_t points) {
  std::ranges::sort(axes, {},
                    [&](AxisId axis) { return std::tuple(!is_in_window(gemm, axis), gemm.left.stride(axis), axis); });
  for (const AxisId axis : axes) {
    const int64_t extent = gemm.axes[axis].extent();
    tiles[axis] = even_tile(extent, std::max<int64_t>(points, 1));
    if (gemm.axes[axis].indivisible && tiles[axis] < extent) tiles[axis] = 1;
    points /= tiles[axis];
  }
}

int64_t Blocking::size(const Axes& axes) const {
  int64_t points = 1;
  for (const AxisId axis : axes) points *= tiles[axis];
  return points;
}

int64_t Blocking::count(const Axes& axes) const {
  int64_t number = 1;
  for (const AxisId axis : axes) number *= ceil_div(gemm.axes[axis].extent(), tiles[axis]);
  return number;
}

Axes Blocking::panel_axes() const { return joined(outer, {lane_axis}); }
Axes Blocking::job_axes() const { return joined(panel_axes(), rows); }

std::optional<AxisId> Blocking::narrow_groups() const {
  constexpr int64_t kFirstCacheBytes = 32 << 10;
  const auto found = std::ranges::find_if(outer, [&](AxisId axis) {
    return gemm.axes[axis].role == Role::batch && gemm.axes[axis].output_stride == gemm.axes[lane_axis].extent() &&
           tiles[axis] * size(depth) * width() * size_of(type) <= kFirstCacheBytes;
  });
  return writes_blocks && found != outer.end() ? std::optional(*found) : std::nullopt;
}

std::vector<int64_t> Blocking::patch_shape() const {
  std::vector<int64_t> shape;
  for (const Dimension& dimension : gemm.left.dimensions) {
    int64_t reach = 1;
    for (const Dimension::Member& member : dimension.members) {
      const ir::Interval span = member.span(tiles[member.axis]);
      reach += span.high - span.low;
    }
    const auto vector = static_cast<int64_t>(std::min<uint64_t>(lanes, std::bit_ceil<uint64_t>(reach)));
    shape.push_back(shape.empty() ? round_up(reach, vector) : reach);
  }
  return shape;
}

int64_t Blocking::patch_elements() const {
  const std::vector<int64_t> shape = patch_shape();
  return std::ranges::fold_left(shape, int64_t{1}, std::multiplies<>());
}

int64_t Blocking::sum_elements() const {
  return holds_tile() ? size(panel_axes()) * round_up(size(rows), height) : int64_t{height} * width();
}

int64_t Blocking::job_bytes() const {
  return (sum_elements() + patch_elements() + (shares_panels ? 0 : panel_elements())) * size_of(type);
}

double estimate_cycles(const Blocking& blocking, const Target& target) {
  // Cycles for each vector of data.
  constexpr double kCopy = 4;
  constexpr double kTranspose = 8;
  constexpr double kFromLastCache = 1.5;
  constexpr double kAddToTile = 2;
  constexpr double kSecondCacheBytes = 300 << 10;
  constexpr double kSlowRunBytes = 1024;  // Runs this short are written at half speed.
  const auto vectors = [&](int64_t elements) { return static_cast<double>(elements) / blocking.lanes; };
  const int64_t tile = blocking.size(blocking.panel_axes()) * round_up(blocking.size(blocking.rows), blocking.height);
  const double lay_out =
      vectors(blocking.panel_elements()) * (blocking.gemm.right.stride(blocking.lane_axis) == 1 ? kCopy : kTranspose);
  const double shared = lay_out / static_cast<double>(blocking.count(blocking.rows)) +
                        vectors(blocking.panel_elements()) * kFromLastCache;
  const double step = vectors(tile) * (static_cast<double>(blocking.size(blocking.depth)) / 2 + kAddToTile) +
                      vectors(blocking.patch_elements()) * kCopy + (blocking.shares_panels ? shared : lay_out);
  const double finish = vectors(tile) * kCopy * (1 + kSlowRunBytes / output_run_bytes(blocking));
  const double overflow = std::max(static_cast<double>(blocking.job_bytes()) / kSecondCacheBytes, 1.0);
  // Cores run at uneven speeds, so the last job is on average a quarter too late.
  const double rounds = static_cast<double>(ceil_div(blocking.jobs(), target.processors)) + 0.25;
  return (step * static_cast<double>(blocking.steps_per_job()) + finish) * rounds * distance(overflow, 1, 0.3);
}

}  // namespace kiln::templates::blocked
