#pragma once

#include <utility>

#include "templates/arrangement.h"
#include "templates/candidates.h"

namespace kiln::templates {

/// Proposes the arrangements that suit one kind of device. Its costs are fitted to measurements, and only rank them.
struct Arranger {
  /// As `Template::candidates`.
  std::vector<Knobs> (*candidates)(const Target&, const Anchor&, const Knobs& fixed);
  Arrangement (*arrange)(const Target&, const Anchor&, const Knobs&);
};

/// Tries each shape of cell that the widths and patches give. `Options` holds the arrangements that share one shape: it
/// is made from a target, an anchor, a width and a patch, and has `points`, `propose` and `arrange`.
template <class Options>
std::vector<Knobs> search_cells(const Target& target, const Anchor& anchor, const Knobs& fixed,
                                const std::vector<int>& widths, const std::vector<int>& patches) {
  Candidates candidates(fixed, target);
  for (const int vector_width : candidates.values("vector_width", widths)) {
    int last_points = 0;
    for (const int patch : candidates.values("patch", patches)) {
      const Options options(target, anchor, vector_width, patch);
      if (std::exchange(last_points, options.points()) == options.points()) continue;
      options.propose(candidates, {{"vector_width", vector_width}, {"patch", patch}});
    }
  }
  return std::move(candidates).best_first();
}

/// The arrangement of settings that `search_cells` gave.
template <class Options>
Arrangement arrange_as_set(const Target& target, const Anchor& anchor, const Knobs& knobs) {
  return Options(target, anchor, knob(knobs, "vector_width"), knob(knobs, "patch")).arrange(knobs).value();
}

/// For the map and window templates, in which no thread needs another's results.
extern const Arranger kCpuPointwise;
extern const Arranger kGpuPointwise;
/// For the reduce and rows templates, in which a row may be shared.
extern const Arranger kCpuTeams;
extern const Arranger kGpuTeams;

/// The size of the fewest equal shares of `count` that are no larger than `most`.
inline int64_t evenly(int64_t count, int64_t most) { return ceil_div(count, ceil_div(count, most)); }

/// The most vectors that a thread may have at once, which bounds the size of the code.
inline constexpr int kMostItems = 1024;
/// The points that make a CPU's work-group worth its start.
inline constexpr int64_t kPointsOnCpu = 16384;
/// The value of the knob `stores` that keeps large outputs out of the caches.
inline constexpr int kPastCaches = 2;
/// Values of the knob `prefetch`. A CPU foresees neither many short runs side by side, nor the next page of a long one.
inline constexpr int kLinesAheadOfShortRuns = 3;
inline constexpr int kLinesAheadOfMemory = 48;
/// The value of the knob `route` that sends inputs through local memory.
inline constexpr int kThroughLocalMemory = 2;

}  // namespace kiln::templates
