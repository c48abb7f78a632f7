#pragma once

#include <optional>
#include <vector>

#include "kiln/inspect.hpp"

namespace kiln::tuner {

/// One complete schedule for each group.
using Schedules = std::vector<Schedule>;

/// The candidates of one spec, and the order in which they are tried.
class Space {
 public:
  /// Refuses a knob or a value in `tune.space` that no schedule has, and lists those that exist.
  Space(const Spec& spec, const Device& device);

  const Schedules& defaults() const { return defaults_; }
  std::size_t remaining() const { return untried_.size(); }

  /// `best` with one group's schedule changed. By turns, the change is the templates' next proposal and the untried one
  /// most like what that group has now. Something must remain.
  Schedules next(const Schedules& best);

 private:
  struct Change {
    std::size_t group;
    Schedule schedule;
  };

  Schedules defaults_;
  std::vector<Change> untried_;  ///< The likely best first.
  bool near_best_ = true;
};

}  // namespace kiln::tuner
