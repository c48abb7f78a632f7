#pragma once

#include <functional>
#include <optional>

#include "compiler/tune/process.h"
#include "compiler/tune/space.h"

namespace kiln::tuner {

struct SearchOptions {
  double budget_seconds;
  double timeout_seconds;
  std::optional<Schedules> incumbent;  ///< An earlier search's winner, which competes too.
  std::function<bool(double fraction)> keep_going;
};

/// Fills in the status, the trials, the best of them, the floor and the seconds spent.
void search(Tuning& tuning, const Spec& spec, const Device& device, Space space, Crew& crew,
            const SearchOptions& options);

}  // namespace kiln::tuner
