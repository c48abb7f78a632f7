#include "templates/contraction/knobs.h"

#include <fmt/format.h>

#include <algorithm>

namespace kiln::templates::contraction {
namespace {

constexpr std::pair<const char*, int Settings::*> kNumbers[] = {
    {"threads", &Settings::threads},
    {"column_units", &Settings::column_units},
    {"teams", &Settings::teams},
    {"stages", &Settings::stages},
    {"splits", &Settings::splits},
    {"resident", &Settings::resident},
    {"vector_width", &Settings::vector_width},
};
constexpr std::pair<const char*, bool Settings::*> kSwitches[] = {{"pack", &Settings::packed},
                                                                  {"keep", &Settings::keeps_panels},
                                                                  {"relay", &Settings::relays},
                                                                  {"box_left", &Settings::patch_is_box},
                                                                  {"box_right", &Settings::panel_is_boxes}};

}  // namespace

std::string tile_knob(const Gemm& gemm, AxisId axis) {
  const Role role = gemm.axes[axis].role;
  const auto number = std::ranges::count(gemm.axes.begin(), gemm.axes.begin() + axis, role, &Axis::role);
  return fmt::format("tile_{}{}", "bmnk"[static_cast<int>(role)], number);
}

std::string legend(const Gemm& gemm) {
  std::vector<std::string> parts;
  for (const Role role : {Role::batch, Role::row, Role::column, Role::depth}) {
    for (const AxisId axis : gemm.axes_of(role))
      parts.push_back(fmt::format("{} of {} < {}", tile_knob(gemm, axis), gemm.axes[axis].variable.name(),
                                  gemm.axes[axis].extent()));
  }
  return fmt::format("A tile takes {}.", fmt::join(parts, ", "));
}

const kir::MultiplyAtom* find_atom(const Target& target, DType type, bool asynchronous) {
  const auto* found = std::ranges::find_if(kir::kMultiplyAtoms, [&](const kir::MultiplyAtom& atom) {
    return atom.input == type && atom.asynchronous() == asynchronous && atom.exists_in(target.generation);
  });
  return found == std::end(kir::kMultiplyAtoms) ? nullptr : found;
}

Knobs knobs_of(const Gemm& gemm, const Settings& settings) {
  const auto [fold, swap, merge, spread] = gemm.form;
  Knobs knobs = {{"fold", fold},
                 {"swap", swap},
                 {"merge", merge},
                 {"spread", spread},
                 {"warpgroups", settings.atom->asynchronous()},
                 {"tray", static_cast<int>(settings.tray_holds)}};
  for (const auto& [name, member] : kNumbers) knobs[name] = settings.*member;
  for (const auto& [name, member] : kSwitches) knobs[name] = settings.*member ? 1 : 0;
  for (AxisId axis = 0; axis < std::ssize(settings.tiles); ++axis) knobs[tile_knob(gemm, axis)] = settings.tiles[axis];
  return knobs;
}

Form form_of(const Knobs& knobs) {
  return {.fold = knobs.at("fold") != 0,
          .swap = knobs.at("swap") != 0,
          .merge = static_cast<int>(knobs.at("merge")),
          .spread = static_cast<int>(knobs.at("spread"))};
}

Settings settings_of(const Knobs& knobs, const Gemm& gemm, const Target& target) {
  Settings settings{.atom = find_atom(target, gemm.type, knobs.at("warpgroups") != 0),
                    .tray_holds = static_cast<TrayHolds>(knobs.at("tray"))};
  for (const auto& [name, member] : kNumbers) settings.*member = static_cast<int>(knobs.at(name));
  for (const auto& [name, member] : kSwitches) settings.*member = knobs.at(name) != 0;
  for (AxisId axis = 0; axis < std::ssize(gemm.axes); ++axis) settings.tiles.push_back(knobs.at(tile_knob(gemm, axis)));
  return settings;
}

}  // namespace kiln::templates::contraction
