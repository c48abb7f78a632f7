#include "templates/contraction/knobs.h"

#include <fmt/core.h>

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

constexpr std::pair<const char*, int Settings::*> kNumbers[] = {
    {"threads", &Settings::threads},   {"column_units", &Settings::column_units},
    {"stages", &Settings::stages},     {"splits", &Settings::splits},
    {"resident", &Settings::resident}, {"vector_width", &Settings::vector_width},
};

}  // namespace

std::string tile_knob(const Gemm& gemm, AxisId axis) {
  const Role role = gemm.axes[axis].role;
  const auto number = std::ranges::count(gemm.axes.begin(), gemm.axes.begin() + axis, role, &Axis::role);
  return fmt::format("tile_{}{}", "bmnk"[static_cast<int>(role)], number);
}

const kir::MultiplyAtom* find_atom(const Target& target, DType type, bool asynchronous) {
  const auto* found = std::ranges::find_if(kir::kMultiplyAtoms, [&](const kir::MultiplyAtom& atom) {
    return atom.input == type && atom.asynchronous() == asynchronous && atom.exists_in(target.generation);
  });
  return found == std::end(kir::kMultiplyAtoms) ? nullptr : found;
}

Knobs knobs_of(const Tiling& tiling) {
  Knobs knobs = {{"fold", tiling.gemm.form.fold},
                 {"swap", tiling.gemm.form.swap},
                 {"merge", tiling.gemm.form.merge},
                 {"stack", tiling.gemm.form.stack},
                 {"warpgroups", tiling.atom->asynchronous()},
                 {"pack", tiling.packed}};
  for (const auto& [name, member] : kNumbers) knobs[name] = tiling.*member;
  for (AxisId axis = 0; axis < std::ssize(tiling.tiles); ++axis)
    knobs[tile_knob(tiling.gemm, axis)] = tiling.tiles[axis];
  return knobs;
}

Form form_of(const Knobs& knobs) {
  return {.fold = knobs.at("fold") != 0,
          .swap = knobs.at("swap") != 0,
          .merge = static_cast<int>(knobs.at("merge")),
          .stack = static_cast<int>(knobs.at("stack"))};
}

Settings settings_of(const Knobs& knobs, const Gemm& gemm, const Target& target) {
  Settings settings{.atom = find_atom(target, gemm.type, knobs.at("warpgroups") != 0), .packed = knobs.at("pack") != 0};
  for (const auto& [name, member] : kNumbers) settings.*member = static_cast<int>(knobs.at(name));
  for (AxisId axis = 0; axis < std::ssize(gemm.axes); ++axis) settings.tiles.push_back(knobs.at(tile_knob(gemm, axis)));
  return settings;
}

}  // namespace kiln::templates::contraction
