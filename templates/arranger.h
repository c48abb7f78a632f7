#pragma once

#include "templates/arrangement.h"

namespace kiln::templates {

/// Proposes the arrangements that suit one kind of device. Its costs are fitted to measurements, and only rank them.
struct Arranger {
  /// As `Template::candidates`.
  std::vector<Knobs> (*candidates)(const Target&, const Anchor&, const Knobs& fixed);
  Arrangement (*arrange)(const Target&, const Anchor&, const Knobs&);
};

/// For the map and window templates, in which no thread needs another's results.
extern const Arranger kCpuPointwise;
extern const Arranger kGpuPointwise;
/// For the reduce and rows templates, in which a row may be shared.
extern const Arranger kCpuTeams;
extern const Arranger kGpuTeams;

/// The most vectors that a thread may have at once, which bounds the size of the code.
inline constexpr int kMostItems = 1024;
/// The points that make a CPU's work-group worth its start.
inline constexpr int64_t kPointsOnCpu = 16384;
/// The value of the knob `route` that sends inputs through local memory.
inline constexpr int kThroughLocalMemory = 2;

}  // namespace kiln::templates
