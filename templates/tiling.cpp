#include "templates/tiling.h"

#include <ranges>

namespace kiln::templates {

using ir::Index;

Axis axis_of(const ir::Variable& variable, int64_t length) {
  return variable.is_dynamic() ? Axis{{variable}, length, Cut(variable, length)} : Axis{{variable}, variable.extent()};
}

Index number_of(std::span<const ir::Variable> variables) {
  Index number;
  for (const ir::Variable& variable : variables) number = number * variable.extent() + variable;
  return number;
}

ir::Substitution digits_of(const Index& number, std::span<const ir::Variable> variables) {
  ir::Substitution digits;
  Index rest = number;
  for (const ir::Variable& variable : std::views::reverse(variables)) {
    digits.emplace_back(variable, variable == variables.front() ? rest : rest % variable.extent());
    rest = rest / variable.extent();
  }
  return digits;
}

Cuts Tiling::cuts() const {
  Cuts found;
  for (const AxisTiling& tiled : axes) {
    if (tiled.axis.cut && tiled.axis.cut->count() != 1) found.push_back(*tiled.axis.cut);
  }
  return found;
}

Index Tiling::start_of(const Index& step) const {
  const AxisTiling& outermost = axes.front();
  const int64_t cells_in_layer = cells() / ceil_div(outermost.cells(), outermost.neighbours);
  return step * (int64_t{threads} * repeats) / cells_in_layer * (outermost.neighbours * outermost.cell_size()) -
         (outermost.skew.alignment - 1);
}

bool Tiling::steps_are_level() const {
  const AxisTiling& outermost = axes.front();
  return outermost.neighbours * outermost.cell_size() == 1 &&
         cells() / outermost.cells() % (int64_t{threads} * repeats) == 0;
}

int Tiling::lanes() const {
  int count = 1;
  for (const AxisTiling& tiled : axes) count *= tiled.lanes;
  return count;
}

int Tiling::items() const {
  int count = repeats;
  for (const AxisTiling& tiled : axes) count *= tiled.phases * tiled.patch;
  return count;
}

int64_t Tiling::cells() const {
  int64_t count = 1;
  for (const AxisTiling& tiled : axes) count *= round_up(tiled.cells(), tiled.neighbours);
  return count;
}

ir::Layout Tiling::layout(const Index& step, const Index& thread, const ir::Substitution& outer) const {
  ir::Layout layout{.lane = {"lane", lanes()}};
  const auto new_register = [&](const char* name, int extent) -> Index {
    return extent == 1 ? Index(0) : layout.registers.emplace_back(name, extent);
  };
  const auto first_of = [](const AxisTiling& tiled) { return tiled.axis.cut ? tiled.axis.cut->first() : 0; };
  const int width = run > 0 ? run : threads;
  const Index cell = ((step * (threads / width) + thread / width) * repeats + new_register("repeat", repeats)) * width +
                     thread % width;

  // The cell's number has two digits for each axis: the low ones count neighbours, the high ones neighbourhoods.
  std::vector<Index> places(axes.size());
  int64_t weight = 1;
  for (const bool low : {true, false}) {
    for (std::size_t a = axes.size(); a-- > 0;) {
      const int64_t base = low ? axes[a].neighbours : ceil_div(axes[a].cells(), axes[a].neighbours);
      const bool leading = weight * base == cells();
      if (base > 1)
        places[a] = places[a] + (leading ? cell / weight : cell / weight % base) * (low ? 1 : axes[a].neighbours);
      weight *= base;
    }
  }
  if (cells() == 1) layout.bounds.push_back(ir::Condition::less(cell, 1));

  for (std::size_t a = 0; a < axes.size(); ++a) {
    const AxisTiling& tiled = axes[a];
    const Index vector = places[a] * tiled.patch + new_register("patch", tiled.patch);
    const Index point = vector * tiled.lanes + (tiled.lanes > 1 ? layout.lane : Index(0));
    for (const ir::Variable& merged : tiled.axis.variables) layout.coordinates.emplace_back(merged, 0);
    layout.coordinates.back().second = point * tiled.phases + new_register("phase", tiled.phases) + first_of(tiled);
  }
  ir::Substitution unskewed = layout.coordinates;
  unskewed.append_range(outer);
  for (const AxisTiling& tiled : axes) {
    for (auto& [variable, coordinate] : layout.coordinates) {
      if (variable != tiled.axis.variable()) continue;
      // The remainder is taken last, so that the start simplifies as the address does, and is seen to cancel in it.
      coordinate = coordinate - tiled.skew.start.substitute(unskewed) % tiled.skew.alignment;
      layout.bounds.push_back(ir::Condition::non_negative(coordinate - first_of(tiled)));
      layout.bounds.push_back(ir::Condition::less(coordinate - first_of(tiled), tiled.axis.extent));
      if (tiled.axis.cut) layout.bounds.push_back(ir::Condition::less(coordinate, variable.size()));
    }
  }
  std::erase_if(layout.bounds, [](const ir::Condition& bound) { return bound.decide() == true; });
  return layout;
}

}  // namespace kiln::templates
