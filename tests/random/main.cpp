// Compiles and runs random programs, and compares them with the reference interpreter. See docs/testing.md.

#include <CLI/CLI.hpp>
#include <fmt/format.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <fstream>
#include <mutex>
#include <thread>

#include "tests/random/trial.h"

namespace kiln::random {
namespace {

constexpr int kSkipped = 77;

struct Options {
  std::string device = "cpu";
  std::uint64_t seed = 1;
  std::uint64_t count = 100;
  int threads = 1;
  double seconds = 1e9;
  int shrink = 200;
  int max_failures = 10;
  std::string out = ".";
  std::string only;
  bool print = false;
  bool dry = false;
};

struct Outcome {
  Case tested;
  std::vector<int64_t> choices;
  std::string fault;  ///< Empty if it passed.
  bool passed_over = false;

  /// Shrinking must not wander from one fault to another.
  std::string kind() const { return fault.substr(0, fault.find(':')); }
};

/// The schedules have a stream of choices of their own, which stays put while the program shrinks.
Outcome attempt(Choices choices, std::uint64_t seed, const Device& device, const Options& options) {
  Outcome outcome{.tested = generate(choices), .choices = choices.made()};
  try {
    if (options.print) fmt::print("{}", outcome.tested.spec.source);
    outcome.passed_over = !options.only.empty() && !ask_for_template(options.only, outcome.tested.spec, device);
    if (outcome.passed_over) return outcome;
    Choices for_schedules(~seed);
    choose_schedules(for_schedules, outcome.tested.spec, device);
    if (options.print) fmt::print("{}\n", outcome.tested.spec.json());
    std::fflush(stdout);
    if (options.dry) {
      export_bundle(outcome.tested.spec, device);
    } else {
      outcome.fault = find_difference(outcome.tested, seed, device);
    }
  } catch (const std::exception& error) {
    outcome.fault = error.what();
  }
  return outcome;
}

/// Deletes runs of choices, zeroes them, and halves single ones, for as long as the fault stays and `tries` last.
Outcome shrink(Outcome smallest, std::uint64_t seed, const Device& device, const Options& options) {
  int tries = options.shrink;
  const auto improves = [&](const std::vector<int64_t>& script) {
    Choices preview(script);
    const std::size_t length = generate(preview).spec.json().size();
    Spec current = smallest.tested.spec;
    current.group_schedules.clear();
    if (length >= current.json().size() || tries-- <= 0) return false;
    Outcome outcome = attempt(Choices(script), seed, device, options);
    if (outcome.fault.empty() || outcome.kind() != smallest.kind()) return false;
    smallest = std::move(outcome);
    return true;
  };
  for (const int64_t run : {64, 16, 8, 4, 2, 1, 1}) {
    for (int64_t end = std::ssize(smallest.choices); end > 0; end = std::min(end - run, std::ssize(smallest.choices))) {
      const int64_t begin = std::max<int64_t>(end - run, 0);
      std::vector<int64_t> zeroed = smallest.choices;
      std::vector<int64_t> halved = zeroed;
      std::vector<int64_t> deleted = zeroed;
      std::fill(zeroed.begin() + begin, zeroed.begin() + end, 0);
      halved[begin] /= 2;
      deleted.erase(deleted.begin() + begin, deleted.begin() + end);
      static_cast<void>(improves(zeroed) || improves(deleted) || (run == 1 && improves(halved)));
    }
  }
  return smallest;
}

/// What this thread says if a kernel or the compiler brings the process down.
thread_local std::array<char, 80> last_words;

extern "C" void report_crash(int signal_number) {
  static_cast<void>(write(STDOUT_FILENO, last_words.data(), strlen(last_words.data())) < 0);
  std::signal(signal_number, SIG_DFL);
  std::raise(signal_number);
}

class Campaign {
 public:
  Campaign(Options options, Device device) : options_(std::move(options)), device_(std::move(device)) {}

  /// Whether every program passed.
  bool run() {
    for (const int signal_number : {SIGSEGV, SIGBUS, SIGILL, SIGABRT}) std::signal(signal_number, report_crash);
    std::vector<std::jthread> workers(options_.threads);
    for (std::jthread& worker : workers) worker = std::jthread([this] { work(); });
    workers.clear();
    fmt::print("{} programs on {} from seed {} in {:.0f} s: {} failed\n", finished_, device_.info().id, options_.seed,
               elapsed(), failures_.load());
    for (const auto& [name, count] : groups_) fmt::print("  {:12} {} groups\n", name, count);
    fmt::print("the slowest was seed {1}, with {0:.1f} s\n", slowest_.first, slowest_.second);
    return failures_ == 0;
  }

 private:
  double elapsed() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

  void work() {
    for (std::uint64_t number = next_++; number < options_.count; number = next_++) {
      if (failures_ >= options_.max_failures || elapsed() > options_.seconds) return;
      const std::uint64_t seed = options_.seed + number;
      *fmt::format_to(last_words.data(), "seed {} crashed\n", seed) = 0;
      const double begun = elapsed();
      const Outcome outcome = attempt(Choices(seed), seed, device_, options_);
      if (outcome.passed_over) continue;
      const double seconds = elapsed() - begun;
      if (!outcome.fault.empty()) report(shrink(outcome, seed, device_, options_), seed);
      const std::lock_guard lock(mutex_);
      ++finished_;
      slowest_ = std::max(slowest_, {seconds, seed});
      for (const Schedule& schedule : outcome.tested.spec.group_schedules) ++groups_[schedule.template_name];
    }
  }

  void report(const Outcome& outcome, std::uint64_t seed) {
    ++failures_;
    const std::string path = fmt::format("{}/failure-{}.json", options_.out, seed);
    std::ofstream(path) << outcome.tested.spec.json();
    fmt::print("seed {} failed, as {} replays\n{}{}\n\n", seed, path, outcome.tested.spec.source, outcome.fault);
    std::fflush(stdout);
  }

  const Options options_;
  const Device device_;
  const std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::atomic<std::uint64_t> next_ = 0;
  std::atomic<int> failures_ = 0;
  std::mutex mutex_;
  std::uint64_t finished_ = 0;
  std::pair<double, std::uint64_t> slowest_;  ///< Seconds and seed.
  std::map<std::string, int> groups_;
};

}  // namespace
}  // namespace kiln::random

int main(int argc, char** argv) {
  kiln::random::Options options;
  CLI::App app("Runs random kiln programs and compares them with the reference interpreter.");
  app.option_defaults()->always_capture_default();
  app.add_option("--device", options.device, "cpu, opencl[:N], emulated[:N] or cuda[:N]");
  app.add_option("--seed", options.seed, "Of the first program; each later one has the next");
  app.add_option("--count", options.count, "How many programs to run");
  app.add_option("--threads", options.threads, "How many to run at once")->check(CLI::PositiveNumber);
  app.add_option("--seconds", options.seconds, "Start none after this long");
  app.add_option("--shrink", options.shrink, "How many smaller programs to try for each failure");
  app.add_option("--max-failures", options.max_failures, "Stop after this many");
  app.add_option("--out", options.out, "The folder for the specs that fail")->check(CLI::ExistingDirectory);
  app.add_option("--template", options.only, "Ask for this one, and pass over the programs that it cannot compute");
  app.add_flag("--print", options.print, "Print each program before it runs");
  app.add_flag("--dry", options.dry, "Only generate the code: no driver compiles or runs it");
  CLI11_PARSE(app, argc, argv);
  try {
    return kiln::random::Campaign(options, kiln::Device::open(options.device)).run() ? 0 : 1;
  } catch (const kiln::UserError& error) {
    fmt::print("[skipped] random programs on {}: {}\n", options.device, error.what());
    return kiln::random::kSkipped;
  }
}
