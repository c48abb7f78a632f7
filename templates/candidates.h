#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

#include "kiln/schedule.hpp"
#include "plan/target.h"

namespace kiln::templates {

/// A CPU's work is cut into about this many work-groups, whatever its cores, so that they do not change the result.
inline constexpr std::int64_t kGroupsOnCpu = 64;

/// The registers of a GPU's processor, and the local memory that it sets aside for each resident work-group.
inline constexpr int kRegisterFile = 65536;
inline constexpr int kReservedLocalBytes = 1024;

/// Whether a knob is free, or fixed at this value.
bool allows(const Knobs& fixed, std::string_view knob, std::int64_t value);

/// Gathers a template's settings and sorts them by their estimated cost.
class Candidates {
 public:
  Candidates(const Knobs& fixed, const Target& target) : fixed_(fixed), target_(target) {}

  /// The value that a knob is fixed at, or else the proposals, without repeats.
  std::vector<int> values(std::string_view knob, std::vector<int> proposals) const;
  /// The same for `threads`. A CPU has one whatever is asked, so that a spec serves on every device.
  std::vector<int> threads(std::vector<int> proposals) const;
  /// The value of a knob that is 1 or 2. Any more is 2, so that a search does not try it again under other names.
  int choice(std::string_view knob, bool second) const { return std::min(values(knob, {second ? 2 : 1}).front(), 2); }

  void add(Knobs knobs, double cost);
  /// Without those that are expected to be several times slower than the best.
  std::vector<Knobs> best_first() &&;

 private:
  const Knobs& fixed_;
  const Target& target_;
  std::vector<std::pair<double, Knobs>> found_;
};

/// A factor that is 1 at the ideal value, and grows by `slope` each time the value doubles or halves.
double distance(double value, double ideal, double slope);

/// How many times longer a GPU takes because work-groups are too few to fill it, or to load its processors evenly.
/// A thread with much independent work has a `weight` above 1.
double idleness(const Target& target, double groups, int threads, double weight = 1);

inline int knob(const Knobs& knobs, std::string_view name) { return static_cast<int>(knobs.find(name)->second); }

}  // namespace kiln::templates
