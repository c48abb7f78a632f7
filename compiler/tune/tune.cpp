#include "kiln/tune.hpp"

#include <fmt/format.h>

#include "compiler/apply_lock.h"
#include "compiler/pipeline.h"
#include "compiler/tune/search.h"
#include "compiler/tune/testbed.h"
#include "runtime/driver.h"
#include "support/error.h"

namespace kiln {
namespace {

using compiler::LockEntry;

constexpr double kDefaultBudgetSeconds = 10;

std::string title_of(const Spec& spec) {
  std::vector<std::string> arguments;
  for (const TensorInfo& input : infer(spec).inputs) {
    arguments.push_back(
        fmt::format("{}: {}[{}]", input.name, name_of(input.type.dtype), fmt::join(input.type.shape, ", ")));
  }
  return fmt::format("{}({})", signature(spec).name, fmt::join(arguments, ", "));
}

/// It is read anew for each spec, since another process may be tuning the same list.
std::optional<LockEntry> find_entry(const std::string& lock, const LockEntry& subject) {
  if (lock.empty()) return std::nullopt;
  for (LockEntry& entry : compiler::read_lock(lock)) {
    if (entry.same_subject(subject)) return std::move(entry);
  }
  return std::nullopt;
}

/// Keeps the winner: in the result, and in the lock file.
void record(Tuning& tuning, LockEntry entry, const std::string& lock) {
  entry.schedules = tuning.trials[tuning.best].schedules;
  entry.microseconds = tuning.trials[tuning.best].microseconds();
  entry.default_microseconds = tuning.trials.front().microseconds();
  tuning.lock = compiler::format_lock({entry});
  if (!lock.empty()) compiler::extend_lock(lock, {entry});
}

}  // namespace

double Trial::microseconds() const { return tuner::lower_quartile(final_samples.empty() ? samples : final_samples); }

std::string Trial::label(std::size_t group, const std::string& knob) const {
  return schedules.size() > 1 ? fmt::format("{}.{}", group + 1, knob) : knob;
}

std::vector<Tuning> tune(List<Spec> specs, const Device& device, const TuneOptions& options) {
  if (!(options.budget_seconds.value_or(1) > 0 && options.timeout_seconds > 0)) {
    refuse("the budget and the time-out must be positive");
  }
  std::vector<tuner::Space> spaces;
  for (const Spec& spec : specs) {
    tuner::require_room(device.info(), infer(spec));
    spaces.emplace_back(spec, device);
  }
  if (!options.lock.empty()) compiler::extend_lock(options.lock, {});  // to learn now that it can be written

  tuner::Crew crew;
  std::vector<Tuning> tunings;
  for (std::size_t i = 0; i < specs.size(); ++i) {
    const Spec& spec = specs[i];
    Tuning& tuning = tunings.emplace_back(Tuning{.title = title_of(spec), .device = device.info().name});
    const LockEntry subject = compiler::subject_of(spec, device.driver().target(), device.info().name);
    const std::optional<LockEntry> earlier = find_entry(options.lock, subject);
    if (earlier && !options.force) {
      tuning.status = Tuning::Status::locked;
      continue;
    }
    const tuner::SearchOptions limits{
        .budget_seconds = options.budget_seconds.value_or(spec.tune.budget_seconds.value_or(kDefaultBudgetSeconds)),
        .timeout_seconds = options.timeout_seconds,
        .incumbent = earlier ? std::optional(earlier->schedules) : std::nullopt,
        .keep_going = [&](double fraction) {
          return !options.on_progress || options.on_progress({i, fraction, tuning});
        }};
    tuner::search(tuning, spec, device, std::move(spaces[i]), crew, limits);

    const bool interrupted = tuning.status == Tuning::Status::interrupted;
    // Until the earlier winner has run, as the second trial, nothing shows that the best so far is as good.
    const std::size_t needed = interrupted && earlier ? 2 : 1;
    if (tuning.status != Tuning::Status::failed && tuning.trials.size() >= needed) {
      record(tuning, subject, options.lock);
      const Spec winner = compiler::scheduled(spec, tuning.trials[tuning.best].schedules);
      tuning.source = compiler::run_pipeline(winner, device.driver().target(), Stage::opencl).plan.source;
    }
    if (interrupted) break;
  }
  return tunings;
}

void add_to_lock(const std::string& path, std::string_view entries) {
  compiler::extend_lock(path, compiler::parse_lock(entries));
}

}  // namespace kiln
