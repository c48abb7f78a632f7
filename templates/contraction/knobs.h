#pragma once

#include <string>

#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// The knob that sets a tile's size along an axis: `tile_m1` for the second row axis.
std::string tile_knob(const Gemm& gemm, AxisId axis);
/// Tells the reader of a dump which index each of those knobs cuts.
std::string legend(const Gemm& gemm);

/// The fastest atom for `type` of the kind asked for, or null.
const kir::MultiplyAtom* find_atom(const Target& target, DType type, bool asynchronous);

Knobs knobs_of(const Gemm& gemm, const Settings& settings);
Form form_of(const Knobs& knobs);
Settings settings_of(const Knobs& knobs, const Gemm& gemm, const Target& target);

}  // namespace kiln::templates::contraction
