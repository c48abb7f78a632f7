#include "compiler/tune/search.h"

#include <algorithm>
#include <deque>
#include <limits>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "compiler/schedules.h"

namespace kiln::tuner {
namespace {

using compiler::scheduled;
using Action = Request::Action;
using Outcome = Trial::Outcome;

/// The shares of the budget after which no candidate is started, and none is awaited. The rest is for the final.
constexpr double kLastStart = 0.8;
constexpr double kLastFinish = 0.9;
/// Against the best so far: what is slower than the first is timed once, and what is within the second is a finalist.
constexpr double kHopeless = 1.5;
constexpr double kContender = 1.15;
constexpr std::size_t kMostFinalists = 6;
/// In one turn. A long call has less noise for its length, and is timed once.
constexpr int kSamples = 3;
constexpr double kLongCallMicroseconds = 5e3;
/// The final has this many rounds whatever the budget. After them it keeps only those close to the fastest.
constexpr int kLeastRounds = 3;
constexpr double kClose = 1.05;
constexpr std::size_t kMostFinalSamples = 18;
/// A smaller gain over the default may be noise.
constexpr double kLeastGain = 1.01;

constexpr double kNoCutoff = std::numeric_limits<float>::max();

struct Interrupted {};
struct DefaultFailed {
  Trial trial;
};

/// A compiler first identifies a candidate, and compiles only one whose code is new.
struct Task {
  Action action;
  Schedules schedules;
};

class Search {
 public:
  Search(Tuning& tuning, const Spec& spec, const Device& device, Space space, Crew& crew, const SearchOptions& options)
      : tuning_(tuning),
        trials_(tuning.trials),
        spec_(spec),
        device_(device.info()),
        space_(std::move(space)),
        crew_(crew),
        options_(options),
        tasks_(crew.compilers()),
        fingerprints_{fingerprint(scheduled(spec, space_.defaults()), device)} {}

  void run() {
    try {
      screen_default();
      if (options_.incumbent && options_.incumbent != space_.defaults()) screen({.schedules = *options_.incumbent});
      explore();
      hold_final();
      tuning_.seconds = seconds_since(start_);
      const Trial floor = ask_runner(request(Action::floor, space_.defaults()), patience());
      if (floor.outcome == Outcome::correct) tuning_.floor_microseconds = floor.samples.front();
    } catch (const Interrupted&) {
      end_early(Tuning::Status::interrupted);
    } catch (const DefaultFailed& failure) {
      trials_ = {failure.trial};
      tuning_.best = 0;
      end_early(Tuning::Status::failed);
    }
    tuning_.untried = candidates() - std::min(candidates(), trials_.size());
  }

 private:
  /// Candidates that hang are not charged for, or one of them would end the search.
  double spent() const { return (seconds_since(start_) - lost_seconds_) / options_.budget_seconds; }
  /// The time-out for work that includes starting a driver, interpreting or measuring the device.
  double patience() const { return 120 + options_.timeout_seconds; }
  double best_microseconds() const { return trials_[tuning_.best].microseconds(); }
  std::size_t candidates() const { return space_.size() - duplicates_; }

  void wait() {
    const double tried = static_cast<double>(trials_.size()) / static_cast<double>(candidates());
    if (!options_.keep_going(std::min(1.0, std::max(spent(), tried)))) throw Interrupted();
    crew_.wait();
  }

  Request request(Action action, const Schedules& schedules, double cutoff_microseconds = kNoCutoff) const {
    const bool is_long = !trials_.empty() && best_microseconds() > kLongCallMicroseconds;
    return {action, device_.id, scheduled(spec_, schedules), is_long ? 1 : kSamples, cutoff_microseconds};
  }

  /// The compilers work meanwhile, unless the host is the device and is being timed.
  Trial ask_runner(const Request& asked, double timeout_seconds) {
    const bool needs_quiet = !device_.is_gpu && asked.action == Action::time;
    if (needs_quiet) crew_.pause_compilers();
    crew_.runner().ask(asked, timeout_seconds);
    std::optional<Trial> found;
    while (!(found = crew_.runner().answer())) {
      collect_compiled();
      if (!needs_quiet) start_compiling();
      wait();
    }
    crew_.resume_compilers();
    found->schedules = asked.spec.group_schedules;
    if (found->outcome == Outcome::timed_out) lost_seconds_ += timeout_seconds;
    return *found;
  }

  Trial ask_about_default(Action action) {
    Trial trial = ask_runner(request(action, space_.defaults()), patience());
    if (trial.outcome != Outcome::correct) throw DefaultFailed{trial};
    return trial;
  }

  void screen_default() {
    Trial trial = ask_about_default(Action::prepare);
    trial.samples = ask_about_default(Action::time).samples;
    trials_.push_back(std::move(trial));
  }

  /// Runs a candidate, in a new process if the last one cost the old.
  Trial measure(const Request& asked) {
    constexpr double kCallsAllowed = 50;
    if (!crew_.runner().running()) ask_about_default(Action::prepare);
    return ask_runner(asked, options_.timeout_seconds + kCallsAllowed * trials_.front().microseconds() / 1e6);
  }

  void screen(const Trial& compiled) {
    Trial trial = measure(request(Action::check, compiled.schedules));
    const double compile_ms = compiled.compile_ms + trial.compile_ms;
    if (trial.outcome == Outcome::correct)
      trial = measure(request(Action::time, compiled.schedules, kHopeless * best_microseconds()));
    trial.compile_ms = compile_ms;
    if (trial.outcome == Outcome::correct && trial.microseconds() < best_microseconds()) tuning_.best = trials_.size();
    trials_.push_back(std::move(trial));
  }

  bool wants_compiler() const {
    return !closed_ && spent() <= kLastStart && (space_.remaining() > 0 || !identified_.empty());
  }

  Task next_task() {
    if (identified_.empty())
      return {Action::identify, space_.next(trials_.empty() ? space_.defaults() : trials_[tuning_.best].schedules)};
    Task task{Action::compile, std::move(identified_.front())};
    identified_.pop_front();
    return task;
  }

  void start_compiling() {
    for (std::size_t i = 0; i < crew_.compilers() && wants_compiler() && compiled_.size() <= crew_.compilers(); ++i) {
      if (!crew_.available(i)) continue;
      const Task& task = tasks_[i].emplace(next_task());
      crew_.compiler(i).ask(request(task.action, task.schedules), options_.timeout_seconds);
    }
  }

  void collect_compiled() {
    for (std::size_t i = 0; i < crew_.compilers(); ++i) {
      std::optional<Trial> found = crew_.compiler(i).answer();
      std::optional<Task> task = found ? std::exchange(tasks_[i], std::nullopt) : std::nullopt;
      if (!task) continue;
      found->schedules = std::move(task->schedules);
      if (task->action == Action::compile || found->outcome != Outcome::correct) {
        compiled_.push_back(std::move(*found));
      } else if (fingerprints_.insert(found->message).second) {
        identified_.push_back(std::move(found->schedules));
      } else {
        ++duplicates_;
      }
    }
  }

  void explore() {
    while (spent() < kLastFinish) {
      collect_compiled();
      if (space_.remaining() == 0 && compiled_.empty()) space_.extend_around(trials_[tuning_.best].schedules);
      start_compiling();
      if (compiled_.empty() && !wants_compiler() && std::ranges::none_of(tasks_, &std::optional<Task>::has_value))
        break;
      if (compiled_.empty()) {
        wait();
        continue;
      }
      Trial next = std::move(compiled_.front());
      compiled_.pop_front();
      if (next.outcome != Outcome::correct) {
        trials_.push_back(std::move(next));
      } else if (!std::ranges::contains(trials_, next.schedules, &Trial::schedules)) {
        screen(next);
      }
    }
    closed_ = true;
  }

  /// The default and the fastest others.
  std::vector<Trial*> finalists() {
    std::vector<Trial*> chosen;
    for (Trial& trial : std::span(trials_).subspan(1)) {
      if (trial.outcome == Outcome::correct && trial.microseconds() <= kContender * best_microseconds())
        chosen.push_back(&trial);
    }
    std::ranges::sort(chosen, {}, &Trial::microseconds);
    chosen.resize(std::min(chosen.size(), kMostFinalists));
    chosen.insert(chosen.begin(), &trials_.front());
    return chosen;
  }

  /// Times the finalists in turns, so that a drift in the device's speed favours none.
  void hold_final() {
    std::vector<Trial*> field = finalists();
    for (int round = 0; round < kLeastRounds; ++round) hold_round(field);
    while (spent() < 1 && trials_.front().final_samples.size() < kMostFinalSamples) {
      std::erase_if(field, [&](const Trial* trial) {
        return trial != &trials_.front() && trial->microseconds() > kClose * best_microseconds();
      });
      if (field.size() == 1) break;
      hold_round(field);
    }
  }

  /// Drops those that fail, and names the best so far.
  void hold_round(std::vector<Trial*>& field) {
    for (Trial* trial : field) {
      const Trial timed = measure(request(Action::time, trial->schedules));
      if (timed.outcome != Outcome::correct && trial == field.front()) throw DefaultFailed{timed};
      trial->outcome = timed.outcome;
      trial->message = timed.message;
      trial->final_samples.append_range(timed.samples);
      if (timed.outcome != Outcome::correct) tuning_.best = 0;
    }
    std::erase_if(field, [](const Trial* trial) { return trial->outcome != Outcome::correct; });
    const Trial* fastest = *std::ranges::min_element(field, {}, &Trial::microseconds);
    tuning_.best = kLeastGain * fastest->microseconds() < field.front()->microseconds() ? fastest - trials_.data() : 0;
  }

  void end_early(Tuning::Status status) {
    crew_.runner().stop();
    tuning_.status = status;
    tuning_.seconds = seconds_since(start_);
  }

  Tuning& tuning_;
  std::vector<Trial>& trials_;
  const Spec& spec_;
  const DeviceInfo& device_;
  Space space_;
  Crew& crew_;
  const SearchOptions& options_;
  /// What each compiler is doing for this search. One that is busy when a search ends is left to finish, since a new
  /// process would take longer to open the device.
  std::vector<std::optional<Task>> tasks_;
  std::set<std::string> fingerprints_;
  std::size_t duplicates_ = 0;
  std::deque<Schedules> identified_;  ///< Their code is new, and they have yet to be compiled.
  std::deque<Trial> compiled_;
  const Clock::time_point start_ = Clock::now();
  double lost_seconds_ = 0;
  bool closed_ = false;  ///< To new candidates.
};

}  // namespace

void search(Tuning& tuning, const Spec& spec, const Device& device, Space space, Crew& crew,
            const SearchOptions& options) {
  Search(tuning, spec, device, std::move(space), crew, options).run();
}

}  // namespace kiln::tuner
