#include "templates/candidates.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"

namespace kiln::templates {

bool allows(const Knobs& fixed, std::string_view knob, std::int64_t value) {
  const auto found = fixed.find(knob);
  return found == fixed.end() || found->second == value;
}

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
    if (proposal >= 1 && !std::ranges::contains(distinct, proposal)) distinct.push_back(proposal);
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

void Candidates::add(Knobs knobs, double cost) { found_.emplace_back(cost, std::move(knobs)); }

std::vector<Knobs> Candidates::best_first() && {
  constexpr double kHopeless = 3;
  std::ranges::sort(found_);
  found_.erase(std::unique(found_.begin(), found_.end()), found_.end());
  std::vector<Knobs> sorted;
  for (auto& [cost, knobs] : found_) {
    if (cost <= kHopeless * found_.front().first) sorted.push_back(std::move(knobs));
  }
  return sorted;
}

double distance(double value, double ideal, double slope) { return 1 + slope * std::abs(std::log2(value / ideal)); }

double idleness(const Target& target, double groups, int threads, double weight) {
  const double each = groups / target.processors;
  const double imbalance = each < 1 ? 1 / each : 1 + (std::ceil(each) / each - 1) / 2;
  const double wanted = target.resident_threads / 4.0 / std::clamp(weight, 1.0, 2.0);
  return imbalance * std::pow(std::max(1.0, wanted / (std::max(each, 1.0) * threads)), 0.7);
}

}  // namespace kiln::templates
