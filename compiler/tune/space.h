#pragma once

#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "kiln/inspect.hpp"

namespace kiln::tuner {

/// One complete schedule for each group.
using Schedules = std::vector<Schedule>;

/// A digest of the generated code and its launches. Schedules that differ only in knobs without effect share one.
std::string fingerprint(const Spec& spec, const Device& device);

/// The candidates of one spec, and the order in which they are tried.
class Space {
 public:
  /// Refuses a knob or a value in `tune.space` that no schedule has, and lists those that exist.
  Space(const Spec& spec, const Device& device);

  const Schedules& defaults() const { return defaults_; }
  std::size_t remaining() const { return untried_.size(); }
  /// Of all the candidates so far, the default included.
  std::size_t size() const { return known_.size() - defaults_.size() + 1; }

  /// Adds the valid schedules that are one step from `best` in one knob that the spec leaves free.
  void extend_around(const Schedules& best);

  /// `best` with one group's schedule changed. By turns, the change is the templates' next proposal and the untried one
  /// most like what that group has now. Something must remain.
  Schedules next(const Schedules& best);

 private:
  struct Change {
    std::size_t group;
    Schedule schedule;
  };

  /// Whether the schedule is new to the group.
  bool learn(std::size_t group, const Schedule& schedule);

  Spec spec_;
  Device device_;
  Schedules defaults_;
  std::set<std::tuple<std::size_t, std::string, Knobs>> known_;
  Schedules centre_;             ///< Of the last extension.
  std::vector<Change> untried_;  ///< The likely best first.
  bool near_best_ = true;
};

}  // namespace kiln::tuner
