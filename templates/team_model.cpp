#include "templates/team_model.h"

#include <algorithm>
#include <cmath>

#include "templates/candidates.h"
#include "templates/subtotals.h"

namespace kiln::templates {
namespace {

/// The registers that a thread needs besides its points: in general, where it sums columns, and for each further input.
constexpr int kWorkingRegisters = 28;
constexpr int kWorkingRegistersOfSums = 12;
constexpr int kRegistersPerInput = 8;
/// A thread that needs more than this may spill them.
constexpr int kMostRegisters = 200;
/// How many a compiler can save without spilling, where a work-group would not fit at all otherwise.
constexpr int kSpareRegisters = 10;

}  // namespace

TeamModel::TeamModel(const Target& target, const Anchor& anchor, const Cells& cells)
    : target_(target),
      anchor_(anchor),
      cells_(cells),
      work_((4 + 6 * cells.accesses()) * cells.padding()),
      // A compiler keeps the inputs instead, if they are fewer.
      held_(std::max(std::min(anchor.shared_values(), static_cast<int>(row_inputs(anchor).size())), 1)) {
  if (anchor.spreads()) return;  // Only `crowding` needs the rest.
  for (const Touch& touch : anchor.survey.touches()) {
    const double share = touch.is_store ? 1 : cells.distinct_share(touch);
    if (share < 1) shared_bytes_ += share * size_of(touch.type->dtype);
  }
}

bool TeamModel::spills(const Arrangement& arrangement) const { return registers(arrangement) > kMostRegisters; }

bool TeamModel::can_prefetch(const Arrangement& arrangement) const {
  return target_.backend == Backend::ptx && anchor_.spreads() && arrangement.is_one_kernel() &&
         !anchor_.sums_columns() && !arrangement.overlaps_rows();
}

bool TeamModel::is_starved(const Arrangement& arrangement) const {
  if (!can_prefetch(arrangement)) return false;
  if (arrangement.exchange == Exchange::grid) return cells_.kept_points() > 1 || arrangement.rounds() <= 2;
  const int resident = resident_groups(arrangement);
  return resident == 1 || arrangement.staged ||
         (resident * arrangement.threads() <= 768 && resident * part_bytes(arrangement) <= 80 << 10);
}

int TeamModel::registers(const Arrangement& arrangement) const {
  if (arrangement.overlaps_rows())
    return 2 * kWorkingRegisters + static_cast<int>(part_bytes(arrangement) / arrangement.threads() / 4);
  const int states = arrangement.kept.items() * arrangement.kept.lanes() * (anchor_.spreads() ? 5 : 1);
  // A column also has its sums, and an operand such as a scale.
  const int each = held_ + (anchor_.sums_columns() ? static_cast<int>(anchor_.totals.size()) + 1 : 0);
  return (anchor_.sums_columns() ? kWorkingRegistersOfSums : kWorkingRegisters) + (held_ - 1) * kRegistersPerInput +
         (arrangement.points_in_trip() * each + states) * size_of(ir::computing_type(anchor_.lead().type->dtype)) / 4;
}

int64_t TeamModel::part_bytes(const Arrangement& arrangement) const {
  int64_t bytes = 0;
  for (const Touch* input : row_inputs(anchor_)) bytes += arrangement.points_in_group() * size_of(input->type->dtype);
  return std::max<int64_t>(bytes, 1);
}

int64_t TeamModel::merging_bytes(const Arrangement& arrangement) const {
  const Tiling& kept = arrangement.kept;
  const bool deals = arrangement.deals_lanes();
  // The parts of a row are merged by the same team, in local memory of their own.
  const int merges = arrangement.parts > 1 ? 2 : 1;
  int64_t bytes = subtotal_bytes(target_, anchor_, arrangement);
  for (const Stage& stage : anchor_.stages) {
    for (const ir::Reduce& reduce : stage.reductions) {
      bytes += merges * arrangement.merging_team().local_bytes(target_, arrangement.threads(), reduce, kept.items(),
                                                               deals ? 1 : kept.lanes());
      if (deals) bytes += dealing_bytes(reduce, arrangement.team(), kept.lanes());
    }
  }
  return bytes;
}

int TeamModel::resident_groups(const Arrangement& arrangement) const {
  const int threads = arrangement.threads();
  const auto fitting = [&](int each) {
    return kRegisterFile / (round_up(each, 8) * round_up(threads, target_.subgroup_size));
  };
  const int needed = registers(arrangement);
  const int64_t by_registers = std::max(fitting(needed), std::min<int64_t>(fitting(needed - kSpareRegisters), 1));
  const int64_t local =
      (arrangement.staged ? part_bytes(arrangement) : 0) + merging_bytes(arrangement) + kReservedLocalBytes;
  return static_cast<int>(
      std::min<int64_t>({by_registers, target_.resident_threads / threads, target_.local_bytes / local, 16}));
}

int64_t TeamModel::groups_at_once(const Arrangement& arrangement) const {
  const bool is_grid = arrangement.exchange == Exchange::grid;
  return is_grid ? std::min(arrangement.groups(), arrangement.rows_in_flight * arrangement.parts)
                 : arrangement.groups();
}

double TeamModel::passes_cost(const Arrangement& arrangement) const {
  const auto stages = static_cast<double>(anchor_.stages.size());
  const int resident = resident_groups(arrangement);
  if (resident == 0 || spills(arrangement)) return 4;
  if (!arrangement.is_one_kernel()) return 1 + 0.6 * stages;
  // While a work-group merges or waits, memory is busy only with what the others on its processor ask for.
  const double bytes_on_chip = static_cast<double>(resident * part_bytes(arrangement));
  const double waits =
      arrangement.parts == 1
          ? 0
          : (arrangement.exchange == Exchange::grid ? 0.16 + static_cast<double>(arrangement.parts) / 800 : 0.08) *
                stages;
  const double exposed = std::clamp((128 << 10) / bytes_on_chip, 0.7, 3.0) * std::max(4.0 / resident, 1.0) *
                         (cells_.kept_points() > 1 ? 1.5 : 1);
  if (arrangement.overlaps_rows()) {
    // Only the later stages wait, and the first row and the last overlap with nothing.
    return (1.03 + waits * (stages - 0.8) / stages + 0.3 / static_cast<double>(arrangement.rounds())) *
           std::sqrt(std::max((124 << 10) / bytes_on_chip, 1.0)) * (resident == 1 ? 1.2 : 1) *
           distance(arrangement.threads(), 256, 0.03);
  }
  const double once = (resident > 1                                        ? 1
                       : is_starved(arrangement) && arrangement.parts == 1 ? 1.08
                                                                           : 1.2) +
                      waits * exposed;
  if (anchor_.sums_columns() && arrangement.steps_ahead > 0) return 1.05 * once;
  if (arrangement.trips().total() == 1) return once;
  // Loops over local memory leave less in flight for each thread, and need more threads.
  if (arrangement.staged)
    return (once + 0.04 * stages * stages * stages) *
           distance(std::min(resident * arrangement.threads(), 1024), 1024, 0.1);
  const double in_flight =
      static_cast<double>(std::min(groups_at_once(arrangement), int64_t{resident} * target_.processors));
  const double overflow = in_flight * static_cast<double>(part_bytes(arrangement)) / (kCacheBytes * target_.processors);
  // Merging bands takes so many instructions that it hides the reading of what stays in the cache.
  return once + stages * (has_bands() && resident > 2 && overflow <= 1 ? 0.05 : std::clamp(0.35 * overflow, 0.3, 0.5));
}

double TeamModel::idle_share(const Tiling& row) const {
  const Tiling shaped{cells_.reduced()};
  return static_cast<double>(row.cells() * row.items()) /
         static_cast<double>(shaped.cells() * shaped.items() * row.repeats);
}

double TeamModel::ideal_points() const {
  const auto is_plain = [](const ir::Reduce& reduce) { return Reducer::fields(reduce).size() == 1; };
  return anchor_.spreads() || anchor_.stages.empty() || std::ranges::all_of(anchor_.stages[0].reductions, is_plain)
             ? 48
             : 32;
}

int TeamModel::piece() const {
  const AxisTiling& last = cells_.reduced().back();
  return anchor_.lead().stride(last.axis.variable()) == 1 ? last.cell_size() : 1;
}

double TeamModel::exchange_latency(const Arrangement& arrangement) const {
  constexpr double kBytesInMicrosecond = 3e6;
  if (arrangement.parts == 1) return 0;
  double bytes = 0;
  for (const Touch& touch : anchor_.survey.touches()) bytes += touch.bytes;
  const double microseconds = arrangement.exchange == Exchange::cluster ? 1.5 : 2.5;
  return microseconds * static_cast<double>(anchor_.stages.size()) * kBytesInMicrosecond / bytes;
}

double TeamModel::thread_weight(const Arrangement& arrangement) const {
  if (!anchor_.spreads()) return 1;
  if (anchor_.sums_columns() && anchor_.stages.size() == 1) return 2;
  return arrangement.points_in_trip() * element_bytes() / 128.0;
}

bool TeamModel::has_bands() const { return anchor_.spreads() && !anchor_.totals.empty() && !anchor_.sums_columns(); }

double TeamModel::merge_cost() const {
  if (has_bands()) return 1.6 / element_bytes();
  return anchor_.spreads() && cells_.kept_points() > 1 ? 0.25 : 0.1;
}

double TeamModel::crowding(const Arrangement& arrangement) const {
  const double needed = kWorkingRegisters + cells_.kept_points() + shared_bytes_ * arrangement.points_in_trip() / 4;
  return needed * std::max(arrangement.threads(), 256) > kRegisterFile ? 4 : needed > 128 ? 1.1 : 1;
}

double TeamModel::cost(const Arrangement& arrangement) const {
  const Tiling& kept = arrangement.kept;
  const Tiling& reduced = arrangement.reduced;
  const auto trips = static_cast<double>(arrangement.trips().total());
  const auto parts = static_cast<double>(arrangement.parts);
  const double points = arrangement.points_in_trip();
  const double waste = static_cast<double>(arrangement.groups() * arrangement.steps) * arrangement.threads() * trips *
                       reduced.repeats * kept.repeats / static_cast<double>(kept.cells()) /
                       static_cast<double>(reduced.cells()) * idle_share(reduced);
  const double run =
      (arrangement.members_adjacent ? reduced.threads * reduced.lanes() : kept.threads * kept.lanes() * piece()) *
      element_bytes();
  const double shape = (1 + 0.3 * (waste - 1)) * (1 + std::pow((arrangement.members_adjacent ? 24 : 20) / run, 2)) *
                       distance(arrangement.threads(), 128, 0.01) *
                       distance(std::min(points, 64.0), ideal_points(), 0.02) *
                       idleness(target_, static_cast<double>(groups_at_once(arrangement)), arrangement.threads(),
                                thread_weight(arrangement));
  // Each level of merging, and each state that is read back, is paid for by the points that a thread has.
  const double read_back = (anchor_.spreads() ? parts : 1.0) / reduced.threads;
  const double merges = std::log2(reduced.threads) + (parts > 1 ? 2 + 2 * read_back + std::log2(parts) : 0);
  const double merging = 1 + merge_cost() * merges * cells_.kept_points() / (points * trips);
  const double passes = anchor_.spreads()
                            ? passes_cost(arrangement)
                            : crowding(arrangement) * (arrangement.exchange == Exchange::cluster ? 1.08 : 1);
  // Other rows hide the waits of one, but nothing hides a kernel that only merges.
  const double latency = exchange_latency(arrangement);
  const double time = shape * merging * passes;
  return work_ * (anchor_.spreads() || arrangement.is_one_kernel() ? std::hypot(time, latency) : time + latency);
}

}  // namespace kiln::templates
