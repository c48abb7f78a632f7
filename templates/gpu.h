#pragma once

#include "templates/arrangement.h"

/// The arrangements that suit a GPU. Their costs are fitted to an H100, and only rank them.
namespace kiln::templates {

/// For the map and window templates.
std::vector<Knobs> pointwise_candidates_on_gpu(const Target& target, const Anchor& anchor, const Knobs& fixed);
Arrangement arrange_pointwise_on_gpu(const Target& target, const Anchor& anchor, const Knobs& knobs);

/// For the reduce and rows templates.
std::vector<Knobs> team_candidates_on_gpu(const Target& target, const Anchor& anchor, const Knobs& fixed);
Arrangement arrange_teams_on_gpu(const Target& target, const Anchor& anchor, const Knobs& knobs);

/// The value of the knob `route` that sends inputs through local memory.
inline constexpr int kThroughLocalMemory = 2;

}  // namespace kiln::templates
