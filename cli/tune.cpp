#include "kiln/tune.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "cli/commands.h"
#include "cli/files.h"
#include "cli/refuse.h"
#include "cli/text.h"

namespace kiln::cli {
namespace {

volatile std::sig_atomic_t interrupted = 0;

/// The first signal ends the search and keeps its result; a second ends the process.
void catch_interruptions() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { interrupted = 1; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

/// One line of a terminal, drawn over and over, and wiped at the end.
class ProgressBar {
 public:
  explicit ProgressBar(std::size_t specs) : specs_(specs) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { draw(""); }

  void show(const TuneProgress& progress) {
    constexpr int kWidth = 24;
    const Tuning& tuning = progress.so_far;
    const auto filled = static_cast<std::size_t>(progress.fraction * kWidth);
    std::string line = fmt::format("{}/{} [{:{}}] {} tried", progress.spec + 1, specs_, std::string(filled, '#'),
                                   kWidth, tuning.trials.size());
    if (!tuning.trials.empty()) {
      line += fmt::format(", best {:.1f} us, default {:.1f}", tuning.trials[tuning.best].microseconds(),
                          tuning.trials.front().microseconds());
    }
    draw(line);
  }

 private:
  void draw(const std::string& line) {
    if (line != drawn_ && isatty(STDERR_FILENO) != 0) fmt::print(stderr, "\r{}\x1b[K", line);
    drawn_ = line;
  }

  std::size_t specs_;
  std::string drawn_;
};

std::vector<Tuning> search(const Options& options, const std::string& lock) {
  const std::vector<Spec> specs = load_specs(options);
  ProgressBar bar(specs.size());
  const auto on_progress = [&](const TuneProgress& progress) {
    bar.show(progress);
    return interrupted == 0;
  };
  const Device device = open_device(options);
  catch_interruptions();
  return tune(specs, device, {lock, options.force, options.budget_seconds, options.timeout_seconds, on_progress});
}

}  // namespace

void tune_command(const Options& options) {
  const std::string lock = options.lock.value_or(kDefaultLock);
  for (const std::string& path : {options.report_path, options.results_path}) {
    if (path.empty()) continue;
    require_writable(path);
    for (const std::string& kept : {lock, options.spec}) {
      if (same_file(path, kept)) refuse("{} would be overwritten", kept);
    }
  }
  const std::vector<Tuning> tunings = search(options, lock);

  for (const Tuning& tuning : tunings) {
    fmt::print("{} on {}\n", tuning.title, tuning.device);
    if (!tuning.trials.empty()) print_table(tuning.table());
    fmt::print("{}{}\n\n", tuning.summary(), tuning.status == Tuning::Status::locked ? " --force tunes it again." : "");
  }
  if (!lock.empty()) fmt::print("Schedules are kept in {}\n", lock);
  OutputFiles files;
  if (!options.report_path.empty()) files.add(options.report_path, tuning_report(tunings));
  if (!options.results_path.empty()) files.add(options.results_path, tuning_results(tunings));
  files.commit();

  const auto ended = [&](Tuning::Status status) { return std::ranges::contains(tunings, status, &Tuning::status); };
  if (ended(Tuning::Status::interrupted)) throw Error("interrupted");
  if (ended(Tuning::Status::failed)) throw Error("a spec could not be tuned, since its default schedule failed");
}

}  // namespace kiln::cli
