#include "templates/candidates.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"

namespace kiln::templates {

std::vector<int> Candidates::values(std::string_view knob, std::vector<int> proposals) const {
  constexpr std::int64_t kLargest = 1 << 20;
  if (const auto found = fixed_.find(knob); found != fixed_.end()) {
    const std::int64_t value = found->second;
    if (knob == "vector_width" &&
        (value > 16 || !std::has_single_bit(static_cast<std::uint64_t>(value)) || value < 1)) {
      refuse("vector_width must be 1, 2, 4, 8 or 16, not {}", value);
    }
    if (value < 1 || value > kLargest) refuse("the knob {} must be from 1 to {}, not {}", knob, kLargest, value);
    return {static_cast<int>(value)};
  }
  std::vector<int> distinct;
  for (const int proposal : proposals) {
    if (proposal >= 1 && std::ranges::count(distinct, proposal) == 0) distinct.push_back(proposal);
  }
  return distinct;
}

std::vector<int> Candidates::threads(std::vector<int> proposals) const {
  for (int& proposal : proposals) proposal = std::min(proposal, target_.max_threads);
  std::vector<int> counts = values("threads", std::move(proposals));
  if (!target_.is_simt()) return {1};
  if (counts.front() > target_.max_threads) {
    refuse("threads is {}, but a work-group of this device has at most {}", counts.front(), target_.max_threads);
  }
  return counts;
}

void Candidates::add(Knobs knobs, double cost) {
  found_.emplace(std::ranges::upper_bound(found_, cost, {}, &std::pair<double, Knobs>::first), cost, std::move(knobs));
}

std::vector<Knobs> Candidates::best_first() && {
  constexpr double kHopeless = 4;
  std::vector<Knobs> sorted;
  for (auto& [cost, knobs] : found_) {
    if (cost <= kHopeless * found_.front().first && std::ranges::count(sorted, knobs) == 0)
      sorted.push_back(std::move(knobs));
  }
  return sorted;
}

double distance(double value, double ideal, double slope) { return 1 + slope * std::abs(std::log2(value / ideal)); }

double idleness(const Target& target, double threads) {
  if (!target.is_simt()) return 1;
  return std::sqrt(std::max(1.0, target.processors * (target.resident_threads / 4.0) / threads));
}

}  // namespace kiln::templates
