#include "templates/staging.h"

#include <algorithm>
#include <numeric>

#include "support/error.h"

namespace kiln::templates {

using ir::Index;

namespace {

/// A work-group's rectangle of points.
struct Rectangle {
  const AxisTiling& outer;  ///< The axis along which the inputs lie.
  const AxisTiling& inner;  ///< The axis along which the output lies.
  ir::Substitution corner;

  static int64_t side(const AxisTiling& tiled) { return tiled.neighbours * tiled.cell_size(); }
  /// How far a point lies from the corner.
  Index along(const AxisTiling& tiled) const {
    return tiled.axis.variable() - Index(tiled.axis.variable()).substitute(corner);
  }
};

/// The same rectangle, with lanes and neighbouring threads along its outer axis.
ir::Layout turned(const Rectangle& rectangle, const Tiling& tiling, const Index& thread, int vector_width) {
  const auto side_of = [](const AxisTiling& tiled) { return Axis{{tiled.axis.variable()}, Rectangle::side(tiled)}; };
  const auto lanes = static_cast<int>(std::gcd(Rectangle::side(rectangle.outer), vector_width));
  Tiling within{.axes = {{.axis = side_of(rectangle.inner)}, {.axis = side_of(rectangle.outer), .lanes = lanes}},
                .threads = tiling.threads};
  within.repeats = static_cast<int>(within.steps());
  ir::Layout layout = within.layout(0, thread);

  ir::Substitution coordinates = rectangle.corner;
  for (auto& [variable, coordinate] : coordinates) {
    const auto offset = std::ranges::find(layout.coordinates, variable, &ir::Substitution::value_type::first);
    if (offset != layout.coordinates.end()) coordinate = coordinate + offset->second;
  }
  layout.coordinates = std::move(coordinates);
  for (const AxisTiling& tiled : tiling.axes) {
    layout.bounds.push_back(
        ir::Condition::less(Index(tiled.axis.variable()).substitute(layout.coordinates), tiled.axis.extent));
  }
  return layout;
}

}  // namespace

void stage_turned_inputs(Evaluator& evaluator, const Anchor& anchor, const Tiling& tiling, const Index& step) {
  Emitter& emitter = evaluator.emitter();
  std::vector<const AxisTiling*> sides;
  for (const AxisTiling& tiled : tiling.axes) {
    if (tiled.neighbours > 1) sides.push_back(&tiled);
  }
  ensure(sides.size() == 2, "staging needs a neighbourhood on two axes");
  const ir::Layout first = tiling.layout(step, 0);
  ir::Substitution first_point = first.item(0);
  first_point.emplace_back(first.lane, 0);
  Rectangle rectangle{*sides[0], *sides[1], first.coordinates};
  for (auto& [variable, coordinate] : rectangle.corner) coordinate = coordinate.substitute(first_point);

  struct Staged {
    ir::Expr access;
    Region region;
    Index position;
  };
  std::vector<Staged> staged;
  const int vector_width = evaluator.points().vector_width();
  Evaluator reader({emitter, turned(rectangle, tiling, emitter.thread_id(), vector_width), vector_width});
  // The whole rectangle is written and read, even where it lies past the tensor: that needs no masks.
  const std::vector<ir::Condition> inside = {
      ir::Condition::less(rectangle.along(rectangle.inner).substitute(reader.points().layout().coordinates),
                          Rectangle::side(rectangle.inner))};
  for (const Touch& touch : anchor.survey.touches()) {
    const double along_outer = touch.stride(rectangle.outer.axis.variable());
    if (touch.is_store || along_outer == 0 || along_outer >= touch.stride(rectangle.inner.axis.variable())) continue;
    if (std::ssize(staged) == kMostStagedInputs) break;
    // Rows that are one word longer than a power of two fall into different banks.
    const DType type = touch.type->dtype;
    const int64_t pitch = Rectangle::side(rectangle.inner) + std::max(4 / size_of(type), 1);
    staged.push_back({touch.access(),
                      emitter.region({.name = "turned_" + emitter.problem().program.tensors[touch.tensor].name,
                                      .element = type,
                                      .space = kir::Space::local,
                                      .elements = Rectangle::side(rectangle.outer) * pitch}),
                      rectangle.along(rectangle.outer) * pitch + rectangle.along(rectangle.inner)});
    const Staged& input = staged.back();
    store(reader.points(), input.region, input.position, Mask(reader.points()).within(inside),
          reader.evaluate(input.access));
  }
  emitter.barrier();
  for (const Staged& input : staged) {
    evaluator.define(input.access,
                     load(evaluator.points(), input.region, input.position, Mask(evaluator.points()), Fill::anything));
  }
}

}  // namespace kiln::templates
