#include "templates/contraction/pack.h"

#include <algorithm>

#include "templates/contraction/loader.h"

namespace kiln::templates::contraction {
namespace {

using ir::Condition;
using ir::Index;

constexpr int kThreads = 256;

/// One thread for each chunk of a panel, in the order in which the operand lies in memory.
class Packer {
 public:
  explicit Packer(const TileSpace& space) : space_(space), tiling_(space.tiling()), right_(tiling_.gemm.right) {
    const std::vector<AxisId> depth = tiling_.order(Role::depth);
    if (!depth.empty() && tiling_.tiles[depth.front()] % tiling_.panel.chunk == 0) lane_axis_ = depth.front();
  }

  int64_t threads() const {
    int64_t product = 1;
    for (const Dimension& dimension : right_.dimensions) product *= threads_along(dimension.members.front().axis);
    return product;
  }

  void emit(Emitter& emitter, const Region& panels) const {
    const Index thread = emitter.group_id() * kThreads + emitter.thread_id();
    ir::Layout layout{.lane = {"lane", lane_axis_ ? tiling_.panel.chunk : 1},
                      .bounds = {Condition::less(thread, threads())}};
    Corner corner(tiling_.tiles.size());
    for (int64_t below = 1; const Dimension& dimension : right_.dimensions) {
      const AxisId axis = dimension.members.front().axis;
      Index value = define(emitter, dimension.variable.name(), thread / below % threads_along(axis));
      if (axis == lane_axis_) value = value * layout.lanes() + layout.lane;
      layout.coordinates.emplace_back(dimension.variable, value);
      layout.coordinates.emplace_back(space_.offset(axis), value % tiling_.tiles[axis]);
      corner[axis] = value / tiling_.tiles[axis] * tiling_.tiles[axis];
      below *= threads_along(axis);
    }
    const Index slice = find_slice(emitter, layout);
    Evaluator evaluator(Points(emitter, std::move(layout), tiling_.vector_width));
    const Index start = space_.panel_number(corner) * tiling_.panels_elements();
    store_parts(tiling_, evaluator.points(), panels, start + space_.place_in_panel(slice), evaluator.existing(),
                evaluator.evaluate(guarded_value(right_)));
  }

 private:
  int64_t threads_along(AxisId axis) const {
    return tiling_.count(axis) * tiling_.tiles[axis] / (axis == lane_axis_ ? tiling_.panel.chunk : 1);
  }

  /// The number of the thread's slice. Takes the points that lie behind a closed gate out of the layout.
  Index find_slice(Emitter& emitter, ir::Layout& layout) const {
    const ir::Variable slice("slice", tiling_.slices + 1);
    kir::Value found = emitter.index(tiling_.slices);
    for (int64_t number = 0; number < tiling_.slices; ++number) {
      kir::Value matches = emitter.boolean(true);
      for (const auto& [offset, value] : space_.slices()[number].offsets) {
        const kir::Value same = emitter.test(Condition::zero(offset - value).substitute(layout.coordinates));
        matches = emitter.apply(ir::Operator::bit_and, {matches, same});
      }
      found = emitter.select(matches, emitter.index(number), found);
    }
    emitter.bind(slice, found);
    layout.bounds.push_back(Condition::less(slice, tiling_.slices));
    return slice;
  }

  const TileSpace& space_;
  const Tiling& tiling_;
  const Operand& right_;
  std::optional<AxisId> lane_axis_;
};

/// One thread for each chunk of every panel, to zero whatever in it is padding.
class Padder {
 public:
  explicit Padder(const TileSpace& space) : space_(space), tiling_(space.tiling()) {}

  int64_t threads() const {
    const bool has_padding = tiling_.pads_panel() || steps() > tiling_.count(Role::depth);
    return has_padding ? space_.panel_count() * tiling_.slices * tiling_.columns * chunks() : 0;
  }

  void emit(Emitter& emitter, const Region& panels) const {
    if (threads() == 0) return;
    const Index thread = emitter.group_id() * kThreads + emitter.thread_id();
    const ir::Layout layout{.lane = {"lane", tiling_.panel.chunk}, .bounds = {Condition::less(thread, threads())}};
    const Index column = define(emitter, "column", thread % tiling_.columns);
    const Index line = thread / tiling_.columns;
    const Index depth = define(emitter, "chunk", line % chunks()) * layout.lanes() + layout.lane;
    const Index panel = define(emitter, "panel", line / chunks() / tiling_.slices);
    const Index place =
        panel * tiling_.panels_elements() + space_.place_in_panel(line / chunks() % tiling_.slices, column, depth);
    const Points points(emitter, layout, tiling_.vector_width);
    const Tile zeros = {emitter.constant(tiling_.gemm.type, 0.0)};
    for (const Index& excess : {column - tiling_.size(Role::column), depth - tiling_.size(Role::depth),
                                panel % steps() - tiling_.count(Role::depth)}) {
      const Mask mask = Mask(points).within(layout.bounds).within({Condition::non_negative(excess)});
      for (int part = 0; part < tiling_.parts(); ++part)
        store(points, panels, place + part * tiling_.panel.elements, mask, zeros);
    }
  }

 private:
  int64_t steps() const { return tiling_.steps * tiling_.splits; }
  int64_t chunks() const { return tiling_.slice_depth / tiling_.panel.chunk; }

  const TileSpace& space_;
  const Tiling& tiling_;
};

}  // namespace

WorkspaceArgument pack_right_operand(const Problem& problem, const TileSpace& space, Memory& memory, Steps& steps) {
  const Tiling& tiling = space.tiling();
  const int64_t elements = space.panel_count() * tiling.panels_elements();
  const WorkspaceArgument place = memory.allocate(elements * size_of(tiling.gemm.type));
  const Packer packer(space);
  const Padder padder(space);
  const int64_t threads = std::max(packer.threads(), padder.threads());
  Emitter emitter(problem, memory, {.groups = ceil_div(threads, kThreads), .threads = kThreads});
  emitter.kernel().comment = "Packs the right operand into panels.";
  emitter.kernel().hastens_next = true;
  const Region panels = emitter.region({"packed", tiling.gemm.type, kir::Space::global, elements, place, true});
  padder.emit(emitter, panels);
  packer.emit(emitter, panels);
  steps.emplace_back(std::move(emitter).finish());
  return place;
}

}  // namespace kiln::templates::contraction
