#pragma once

#include <sys/types.h>

#include <chrono>
#include <deque>
#include <filesystem>
#include <optional>

#include "compiler/tune/protocol.h"

namespace kiln::tuner {

using Clock = std::chrono::steady_clock;

inline double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

/// A worker, from the tuner's side. It is started when it is first asked, and again after it has crashed or hung.
class Process {
 public:
  explicit Process(std::filesystem::path cache) : cache_(std::move(cache)) {}
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process() { stop(); }

  bool running() const { return id_ != 0; }
  bool busy() const { return busy_; }
  /// Whether it has yet to give its first answer, before which it opens the device.
  bool starting() const { return busy_ && !has_answered_; }

  void ask(const Request& request, double timeout_seconds);
  /// What became of the request, or none yet. It does not wait.
  std::optional<Trial> answer();
  /// Stops or continues a busy worker, and its children. The time between does not count towards its time-out.
  void pause();
  void resume();
  /// Gives the status that `waitpid` reports.
  int stop();

  /// Returns when one of the busy ones may have an answer, or after a tenth of a second.
  static void wait(const std::deque<Process>& processes);

 private:
  void start();

  std::filesystem::path cache_;
  pid_t id_ = 0;
  int socket_ = -1;
  bool busy_ = false;
  bool has_answered_ = false;
  Clock::time_point asked_;
  std::optional<Clock::time_point> paused_;
  double timeout_seconds_ = 0;
};

/// The processes that serve a list of specs, and the private cache through which they pass kernels.
class Crew {
 public:
  Crew();
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  /// The one that runs kernels.
  Process& runner() { return processes_.front(); }
  std::size_t compilers() const { return processes_.size() - 1; }
  Process& compiler(std::size_t index) { return processes_[index + 1]; }
  /// Whether this compiler can take a request now. Few start at once, since a GPU's driver makes one context at a time.
  bool available(std::size_t index) const;
  void pause_compilers();
  void resume_compilers();
  /// Returns when any may have an answer, or after a tenth of a second.
  void wait() const;

 private:
  std::filesystem::path cache_;
  std::deque<Process> processes_;
};

}  // namespace kiln::tuner
