// A tuning in words, for the terminal and the report alike.

#include <fmt/format.h>

#include <algorithm>

#include "kiln/tune.hpp"

namespace kiln {
namespace {

bool is_correct(const Trial& trial) { return trial.outcome == Trial::Outcome::correct; }

std::string failure_of(const Trial& trial) {
  constexpr std::array kOutcomes = {"correct", "not compiled", "crashed", "timed out", "wrong"};
  return fmt::format("{}: {}", kOutcomes[static_cast<std::size_t>(trial.outcome)],
                     trial.message.substr(0, trial.message.find('\n')));
}

std::vector<std::string> row_of(const Tuning& tuning, const Trial& trial) {
  std::vector<std::string> groups;
  for (const Schedule& schedule : trial.schedules) groups.push_back(to_string(schedule));
  const std::string schedule = fmt::format("{}", fmt::join(groups, "; "));
  if (!is_correct(trial)) return {"-", "-", "-", schedule, failure_of(trial)};

  std::vector<std::string> notes;
  if (&trial == &tuning.trials[tuning.best]) notes.emplace_back("best");
  if (&trial == &tuning.trials.front()) notes.emplace_back("default");
  if (notes.empty() && !trial.final_samples.empty()) notes.emplace_back("finalist");
  const double time = trial.microseconds();
  return {fmt::format("{:.1f}", time), fmt::format("{:.2f}x", tuning.trials.front().microseconds() / time),
          tuning.floor_microseconds > 0 ? fmt::format("{:.0f}%", 100 * tuning.floor_microseconds / time) : "-",
          schedule, fmt::format("{}", fmt::join(notes, ", "))};
}

}  // namespace

std::string to_string(const Schedule& schedule) {
  std::string text = schedule.template_name;
  for (const auto& [knob, value] : schedule.knobs) text += fmt::format(" {}={}", knob, value);
  return text;
}

std::string Tuning::summary() const {
  if (status == Status::locked) return "The lock file has it already.";
  if (status == Status::failed) return fmt::format("The default schedule failed ({}).", failure_of(trials.front()));
  if (lock.empty()) return "Interrupted before there was anything to keep.";
  const double time = trials[best].microseconds();
  const auto failures = std::ssize(trials) - std::ranges::count_if(trials, is_correct);
  return fmt::format("{}{:.1f} us, {:.2f}x the default's speed. Tried {} of {} schedules in {:.1f} s; {} failed.",
                     status == Status::interrupted ? "Interrupted; the best so far takes " : "The best takes ", time,
                     trials.front().microseconds() / time, trials.size(), trials.size() + untried, seconds, failures);
}

std::vector<std::vector<std::string>> Tuning::table() const {
  std::vector<const Trial*> order;
  for (const Trial& trial : trials) order.push_back(&trial);
  std::ranges::sort(order, {}, [&](const Trial* trial) {
    return std::tuple(trial != &trials[best], !is_correct(*trial), is_correct(*trial) ? trial->microseconds() : 0,
                      trial);
  });
  std::vector<std::vector<std::string>> rows = {{"us", "gain", "of floor", "schedule", ""}};
  for (const Trial* trial : order) rows.push_back(row_of(*this, *trial));
  return rows;
}

}  // namespace kiln
