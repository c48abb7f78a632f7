#include "compiler/tune/space.h"

#include <fmt/format.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "compiler/pipeline.h"
#include "compiler/schedules.h"
#include "plan/serialize.h"
#include "runtime/driver.h"
#include "support/digest.h"
#include "support/error.h"
#include "support/names.h"

namespace kiln::tuner {
namespace {

/// For each group, its schedules.
using Proposals = std::vector<std::vector<Schedule>>;
using ValuesByKnob = std::map<std::string, std::set<std::int64_t>>;

constexpr std::size_t kMostCombinations = 4096;

/// What the templates propose with these knobs fixed in place of the spec's; nothing if they cannot be met.
Proposals propose(Spec spec, const Knobs& fixed, const Device& device) {
  for (const auto& [knob, value] : fixed) spec.schedule.knobs[knob] = value;
  try {
    return candidate_schedules(spec, device);
  } catch (const UserError&) {
    return {};
  }
}

ValuesByKnob values_in(const Proposals& proposals) {
  ValuesByKnob values;
  for (const std::vector<Schedule>& group : proposals) {
    for (const Schedule& schedule : group) {
      for (const auto& [knob, value] : schedule.knobs) values[knob].insert(value);
    }
  }
  return values;
}

/// `open` fixes none of the knobs in its space.
void require_possible(const Spec& open, const Device& device) {
  const ValuesByKnob proposed = values_in(candidate_schedules(open, device));
  std::vector<std::string> knobs;
  for (const auto& [knob, values] : proposed) knobs.push_back(knob);
  const auto possible = [&](const std::string& knob, std::int64_t value) {
    return values_in(propose(open, {{knob, value}}, device))[knob].contains(value);
  };
  for (const auto& [knob, values] : open.tune.space) {
    if (!proposed.contains(knob)) {
      refuse("tune.space: on {}, this program's knobs are {}, and not {}{}", device.info().id, fmt::join(knobs, ", "),
             knob, suggestion(knob, knobs));
    }
    if (values.empty()) refuse("tune.space: {} has no values to try", knob);
    for (const std::int64_t value : values) {
      if (possible(knob, value)) continue;
      std::set<std::int64_t> valid = proposed.at(knob);
      for (std::int64_t power = 1; power <= 1024; power *= 2) {
        if (possible(knob, power)) valid.insert(power);
      }
      refuse("tune.space: on {}, {} cannot be {}; it can be {}", device.info().id, knob, value, fmt::join(valid, ", "));
    }
  }
}

std::vector<Knobs> combinations(const TuneSpec& tune) {
  std::vector<Knobs> points(1);
  for (const auto& [knob, values] : tune.space) {
    if (points.size() * values.size() > kMostCombinations) {
      refuse("tune.space has more than {} combinations, which is the limit", kMostCombinations);
    }
    std::vector<Knobs> extended;
    for (const Knobs& point : points) {
      for (const std::int64_t value : values) extended.emplace_back(point)[knob] = value;
    }
    if (!values.empty()) points = std::move(extended);
  }
  return points;
}

bool lies_in(const TuneSpec& tune, const Schedule& schedule) {
  return std::ranges::all_of(schedule.knobs, [&](const auto& knob) {
    const auto listed = tune.space.find(knob.first);
    return listed == tune.space.end() || std::ranges::contains(listed->second, knob.second);
  });
}

/// Half and double, and for a small count also the next on each side.
std::set<std::int64_t> steps_from(std::int64_t value) {
  constexpr std::int64_t kSmall = 6;
  std::set<std::int64_t> steps = {value / 2, value * 2};
  if (value <= kSmall) steps.insert({value - 1, value + 1});
  std::erase_if(steps, [&](std::int64_t step) { return step < 1 || step == value; });
  return steps;
}

std::size_t differences(const Schedule& a, const Schedule& b) {
  if (a.template_name != b.template_name) return SIZE_MAX;
  return std::ranges::count_if(a.knobs, [&](const auto& knob) { return !std::ranges::contains(b.knobs, knob); });
}

}  // namespace

std::string fingerprint(const Spec& spec, const Device& device) {
  Plan plan = compiler::run_pipeline(spec, device.driver().target(), Stage::opencl).plan;
  std::istringstream lines(std::exchange(plan.source, ""));
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("//")) plan.source += line;  // The comments name the knobs.
  }
  return digest(serialize(plan));
}

Space::Space(const Spec& spec, const Device& device) : spec_(spec), device_(device) {
  const Proposals usual = candidate_schedules(spec, device);
  for (const std::vector<Schedule>& group : usual) {
    learn(defaults_.size(), group.front());
    defaults_.push_back(group.front());
  }
  const std::vector<Knobs> points = combinations(spec.tune);
  Spec open = spec;
  for (const auto& [knob, values] : spec.tune.space) {
    open.schedule.knobs.erase(knob);
    for (Schedule& own : open.group_schedules) own.knobs.erase(knob);
  }
  if (!spec.tune.space.empty()) require_possible(open, device);

  // Every combination's first proposal for every group comes before any one's second.
  std::multimap<std::size_t, Change> by_rank;
  for (const Knobs& point : points) {
    const Proposals proposals = point.empty() ? usual : propose(open, point, device);
    for (std::size_t group = 0; group < proposals.size(); ++group) {
      for (std::size_t rank = 0; rank < proposals[group].size(); ++rank) {
        const Schedule& schedule = proposals[group][rank];
        if (learn(group, schedule)) by_rank.emplace(rank, Change{group, schedule});
      }
    }
  }
  for (auto& [rank, change] : by_rank) untried_.push_back(std::move(change));
}

bool Space::learn(std::size_t group, const Schedule& schedule) {
  return known_.emplace(group, schedule.template_name, schedule.knobs).second;
}

void Space::extend_around(const Schedules& best) {
  if (std::exchange(centre_, best) == best) return;
  for (std::size_t group = 0; group < best.size(); ++group) {
    if (!lies_in(spec_.tune, best[group])) continue;  // as the default need not
    for (const auto& [knob, value] : best[group].knobs) {
      const bool own = !spec_.group_schedules.empty() && spec_.group_schedules[group].knobs.contains(knob);
      if (own || spec_.schedule.knobs.contains(knob) || spec_.tune.space.contains(knob)) continue;
      for (const std::int64_t step : steps_from(value)) {
        Spec varied = compiler::scheduled(spec_, best);
        varied.group_schedules[group].knobs[knob] = step;
        const Proposals proposals = propose(varied, {}, device_);
        if (!proposals.empty() && learn(group, proposals[group].front()))
          untried_.push_back({group, proposals[group].front()});
      }
    }
  }
}

Schedules Space::next(const Schedules& best) {
  near_best_ = !near_best_;
  const auto distance = [&](const Change& change) { return differences(change.schedule, best[change.group]); };
  const auto chosen = near_best_ ? std::ranges::min_element(untried_, {}, distance) : untried_.begin();
  Schedules candidate = best;
  candidate[chosen->group] = std::move(chosen->schedule);
  untried_.erase(chosen);
  return candidate;
}

}  // namespace kiln::tuner
