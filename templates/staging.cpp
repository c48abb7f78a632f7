#include "templates/staging.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "support/error.h"
#include "templates/cells.h"
#include "templates/interior.h"
#include "templates/traverse.h"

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

/// A CPU's work-group's points, and where each lies in a buffer that has the output's order.
struct Box {
  Box(const Tiling& tiling, ir::Substitution corner, const Touch& input) : coordinates(std::move(corner)) {
    for (const AxisTiling& tiled : std::views::reverse(tiling.axes)) {
      const ir::Variable& axis = tiled.axis.variable();
      const ir::Variable offset(axis.name(), Rectangle::side(tiled));
      Index& coordinate = std::ranges::find(coordinates, axis, &ir::Substitution::value_type::first)->second;
      position = position + (axis - coordinate) * elements;
      coordinate = coordinate + offset;
      sides.push_back({offset, static_cast<int64_t>(input.stride(axis)), elements});
      elements = spread_over_sets(elements * offset.extent(), input.type->dtype);
    }
  }

  std::vector<Side> sides;
  ir::Substitution coordinates;  ///< In terms of the sides' positions.
  Index position;                ///< In terms of the axes.
  int64_t elements = 1;
};

ir::Layout within_axes(ir::Layout layout, const Tiling& tiling) {
  for (const AxisTiling& tiled : tiling.axes) {
    layout.bounds.push_back(
        ir::Condition::less(Index(tiled.axis.variable()).substitute(layout.coordinates), tiled.axis.extent));
  }
  return layout;
}

Region turning_buffer(Emitter& emitter, const Touch& input, kir::Space space, int64_t elements) {
  const std::string& name = emitter.problem().program.tensors[input.tensor].name;
  return emitter.region({.name = "turned_" + name, .element = input.type->dtype, .space = space, .elements = elements});
}

/// The coordinates of the first point of a step.
ir::Substitution corner_of(const Tiling& tiling, const Index& step) {
  const ir::Layout first = tiling.layout(step, 0);
  ir::Substitution first_point = first.item(0);
  first_point.emplace_back(first.lane, 0);
  ir::Substitution corner = first.coordinates;
  for (auto& [variable, coordinate] : corner) coordinate = coordinate.substitute(first_point);
  return corner;
}

/// The inputs that lie closer along `outer` than along `inner`.
std::vector<const Touch*> inputs_across(const Survey& survey, const AxisTiling& outer, const AxisTiling& inner) {
  std::vector<const Touch*> inputs;
  for (const Touch& touch : survey.touches()) {
    const double along_outer = touch.stride(outer.axis.variable());
    if (touch.is_store || along_outer == 0 || along_outer >= touch.stride(inner.axis.variable())) continue;
    if (std::ssize(inputs) < kMostStagedInputs) inputs.push_back(&touch);
  }
  return inputs;
}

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
  return within_axes(std::move(layout), tiling);
}

}  // namespace

void stage_turned_inputs(Evaluator& evaluator, const Anchor& anchor, const Tiling& tiling, const Index& step) {
  Emitter& emitter = evaluator.emitter();
  std::vector<const AxisTiling*> sides;
  for (const AxisTiling& tiled : tiling.axes) {
    if (tiled.neighbours > 1) sides.push_back(&tiled);
  }
  ensure(sides.size() == 2, "staging needs a neighbourhood on two axes");
  const Rectangle rectangle{*sides[0], *sides[1], corner_of(tiling, step)};

  std::vector<Turned> staged;
  const int vector_width = evaluator.points().vector_width();
  Evaluator reader({emitter, turned(rectangle, tiling, emitter.thread_id(), vector_width), vector_width});
  // The whole rectangle is written and read, even where it lies past the tensor: that needs no masks.
  const std::vector<ir::Condition> inside = {
      ir::Condition::less(rectangle.along(rectangle.inner).substitute(reader.points().layout().coordinates),
                          Rectangle::side(rectangle.inner))};
  for (const Touch* touch : inputs_across(anchor.survey, rectangle.outer, rectangle.inner)) {
    // Rows that are one word longer than a power of two fall into different banks.
    const DType type = touch->type->dtype;
    const int64_t pitch = Rectangle::side(rectangle.inner) + std::max(4 / size_of(type), 1);
    staged.push_back({touch->access(),
                      turning_buffer(emitter, *touch, kir::Space::local, Rectangle::side(rectangle.outer) * pitch),
                      rectangle.along(rectangle.outer) * pitch + rectangle.along(rectangle.inner)});
    const Turned& input = staged.back();
    store(reader.points(), input.region, input.position, Mask(reader.points()).within(inside),
          reader.evaluate(input.access));
  }
  emitter.barrier();
  for (const Turned& input : staged) {
    evaluator.define(input.access,
                     load(evaluator.points(), input.region, input.position, Mask(evaluator.points()), Fill::anything));
  }
}

std::vector<Turned> turn_inputs(Emitter& emitter, const Anchor& anchor, const Tiling& tiling, const Index& first_step,
                                int vector_width) {
  const AxisTiling& across = tiling.axes[crossing_axis(anchor.survey, tiling.axes).value()];
  const ir::Substitution corner = corner_of(tiling, first_step);
  const int lanes = std::min(vector_width, natural_vector_width(anchor.survey, emitter.target()));
  std::vector<Turned> inputs;
  for (const Touch* touch : inputs_across(anchor.survey, across, tiling.axes.back())) {
    const Box box(tiling, corner, *touch);
    const Region buffer = turning_buffer(emitter, *touch, kir::Space::thread, box.elements);
    const Turned& input = inputs.emplace_back(Turned{touch->access(), buffer, box.position});
    const auto copy = [&](const ir::Layout& cell) {
      Evaluator reader({emitter, cell, vector_width});
      store(reader.points(), buffer, box.position, reader.existing(), reader.evaluate(input.access));
      return kir::Values{};
    };
    const std::vector<ir::Condition> guards = anchor.guards_of(*touch);
    emitter.comment("Turn an input, so that it lies as the output does.");
    traverse(emitter, box.sides, lanes, [&](const ir::Layout& offsets) {
      const ir::Layout layout = within_axes(seen_as(offsets, box.coordinates), tiling);
      emitter.when(may_hold(emitter, layout, guards),
                   [&] { split_interior(emitter, layout, anchor.survey.tests(), {}, copy); });
    });
  }
  return inputs;
}

}  // namespace kiln::templates
