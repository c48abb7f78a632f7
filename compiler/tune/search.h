#pragma once

#include <deque>

#include "compiler/tune/process.h"
#include "compiler/tune/space.h"

namespace kiln::tuner {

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
  bool compiling() const;
  /// Whether this compiler can take a request now. Few start at once, since a GPU's driver makes one context at a time.
  bool available(std::size_t index) const;
  /// Returns when any may have an answer, or after a tenth of a second.
  void wait() const;

 private:
  std::filesystem::path cache_;
  std::deque<Process> processes_;
};

struct SearchOptions {
  double budget_seconds;
  double timeout_seconds;
  std::optional<Schedules> incumbent;  ///< An earlier search's winner, which competes too.
  std::function<bool(double fraction)> keep_going;
};

/// Fills in the status, the trials, the best of them, the floor and the seconds spent.
void search(Tuning& tuning, const Spec& spec, const Device& device, Space space, Crew& crew,
            const SearchOptions& options);

}  // namespace kiln::tuner
