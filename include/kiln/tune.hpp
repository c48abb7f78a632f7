#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "kiln/inspect.hpp"

namespace kiln {

/// Such as "map threads=128 vector_width=4".
KILN_API std::string to_string(const Schedule& schedule);

/// What became of one candidate.
struct KILN_API Trial {
  enum class Outcome : std::uint8_t { correct, not_compiled, crashed, timed_out, wrong };

  std::vector<Schedule> schedules;  ///< One for each group.
  Outcome outcome = Outcome::correct;
  std::string message;  ///< What went wrong, if anything.
  double compile_ms = 0;
  std::vector<double> samples;        ///< Microseconds of a call, as the search saw them.
  std::vector<double> final_samples;  ///< The same, in turns with the other finalists; empty if it was not one.

  /// The lower quartile of the final samples, or else of the others. The trial must be correct.
  double microseconds() const;
  /// What tables call one group's knob: "threads", or "2.threads" where there are several groups.
  std::string label(std::size_t group, const std::string& knob) const;
};

/// The search for one spec's schedule.
struct KILN_API Tuning {
  enum class Status : std::uint8_t {
    tuned,
    interrupted,  ///< The best so far is kept.
    locked,       ///< The lock file has it already, so nothing was tried.
    failed,       ///< The default schedule failed, so there is no result to check the others against.
  };

  std::string title;  ///< The operation and its inputs' types.
  std::string device;
  Status status = Status::tuned;
  std::vector<Trial> trials;  ///< In the order tried. The first is the default.
  std::size_t best = 0;
  std::size_t untried = 0;  ///< The candidates that the budget did not reach.
  double seconds = 0;
  double floor_microseconds = 0;  ///< 0 if it was not measured.
  std::string source;             ///< The best trial's OpenCL C.
  std::string lock;               ///< A lock file that holds this result alone, for `add_to_lock`; empty without one.

  /// One sentence on how it ended.
  std::string summary() const;
  /// A heading and a row for each trial: the best, the other correct ones from the fastest on, and then the failures.
  std::vector<std::vector<std::string>> table() const;

  std::string json() const;
  static Tuning parse(std::string_view json);
};

struct TuneProgress {
  std::size_t spec = 0;  ///< Its place in the list.
  double fraction = 0;   ///< Of its search.
  const Tuning& so_far;
};

struct TuneOptions {
  std::string lock = "kiln.lock.json";   ///< Each result is added as it comes. Empty for none.
  bool force = false;                    ///< Whether to tune what the lock file has already.
  std::optional<double> budget_seconds;  ///< For each spec, in place of its own. Where neither is given, 10.
  double timeout_seconds = 10;           ///< For compiling one candidate, and for running it.
  /// Called several times a second, on the caller's thread. If it returns false, tuning stops.
  std::function<bool(const TuneProgress&)> on_progress;
};

/// Searches the schedules of each spec. Candidates run in other processes, on scratch tensors, and count only if their
/// result is right. A fault in any spec or in the lock file is refused before anything is timed. After an interruption
/// the later specs have no result.
KILN_API std::vector<Tuning> tune(List<Spec> specs, const Device& device, const TuneOptions& options = {});

/// Adds the entries in the text of one lock file to another, which need not exist. Several processes may do so at once.
KILN_API void add_to_lock(const std::string& path, std::string_view entries);

/// One self-contained HTML page, with tables, plots and the winning kernels.
KILN_API std::string tuning_report(List<Tuning> tunings);
/// Every measurement, as JSON in the T4 format of Kernel Tuner and KTT.
KILN_API std::string tuning_results(List<Tuning> tunings);

}  // namespace kiln
