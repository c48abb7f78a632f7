#include "templates/contraction/cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "templates/candidates.h"
#include "templates/contraction/resources.h"

namespace kiln::templates::contraction {
namespace {

// Times are in cycles of one processor while all are busy. The weights were fitted together, to about two thousand
// schedules of convolutions, their gradients and matrix products on an H100, so none means much alone.

// Multiply-adds in a cycle, times the bytes of an operand where there are several types.
constexpr double kWarpgroupRate = 5520;
constexpr double kWarpRate = 2900;
constexpr double kDoubleRate = 147;

// Local memory, whose passes of 128 bytes most often bound a step.
constexpr double kPassCycles = 1.31;
constexpr double kRunPasses = 1.3;
constexpr double kCopyPasses = 1.9;
constexpr double kBulkPasses = 0.37;
constexpr double kSpanConflicts = 0.16;
constexpr double kBoxConflicts = 1.3;
constexpr double kCrossingPasses = 3.4;
constexpr double kFillCycles = 5.3;

// Instructions.
constexpr double kIssueCycles = 2.3;
constexpr double kFetchCycles = 7.6;
constexpr double kAdditionCycles = 3.4;
constexpr double kCopyCycles = 11;
constexpr double kComputeCycles = 4.8;
constexpr double kSplitCycles = 6.9;
constexpr double kResultCycles = 7.4;
constexpr double kOperatorCycles = 0.5;
constexpr double kSegmentCycles = 2.2;
constexpr double kOddSegments = 3.7;
constexpr double kStraddlingSegments = 0.66;
constexpr double kDrainCycles = 1.9;
constexpr double kStoreCycles = 0.54;
constexpr double kCrowding = 0.33;
constexpr double kManyTeams = 0.026;

// Waits.
constexpr double kRoundCycles = 91;
constexpr double kOverlappedRoundCycles = 110;
constexpr double kBarrierCycles = 1300;
constexpr double kRelayCycles = 82;
constexpr double kJobCycles = 110;
constexpr double kMemoryLatency = 950;
constexpr double kLoadLatency = 1300;
constexpr double kUnhiddenShare = 0.39;
constexpr double kMemoryShare = 0.15;
constexpr double kOverlappedShare = 1;
constexpr double kTailShare = 0.75;
constexpr double kTeamShare = 0.36;

// Global memory.
constexpr double kReadBytesPerCycle = 88;
constexpr double kBufferCycles = 1500;
constexpr double kSharedSectorCycles = 0.29;
constexpr double kRaggedRunCycles = 0.51;
constexpr double kLineCycles = 2.9;
constexpr double kSwizzledCycles = 0.33;
constexpr double kPaddedCycles = 6.2;
constexpr double kPanelBytesPerCycle = 120;
constexpr double kWriteBytesPerCycle = 230;
constexpr double kPartBytesPerCycle = 17;
constexpr double kMemoryBytesPerCycle = 17;

// Kernels.
constexpr double kLaunchCycles = 1300;
constexpr double kRelayLaunchCycles = 1600;
constexpr double kPackLaunchCycles = 910;
constexpr double kPackCycles = 0.54;
constexpr double kMergeLaunchCycles = 3000;
constexpr double kMergeBytesPerCycle = 26;

constexpr double kSectorBytes = 32;
constexpr double kRunBytes = 20;  // What starting a run costs.
constexpr double kLanes = 128;    // Of a processor.

/// About the longest of some times that overlap, but more where others come close to it.
double overlapped(std::initializer_list<double> times) {
  const auto square = [](double x) { return x * x; };
  double sum = 0;
  for (const double time : times) sum += square(square(square(time)));
  return std::sqrt(std::sqrt(std::sqrt(sum)));
}

/// The longest run of an operand's tile that is contiguous in memory, in elements.
double run_of(const Operand& operand, const Tiles& tiles, int vector) {
  double run = 1;
  for (std::size_t i = 0; i < operand.dimensions.size() && std::abs(operand.dimensions[i].stride) <= run; ++i) {
    if (operand.dimensions[i].stride != 0) run *= reach(operand, i, tiles, vector);
  }
  return run;
}

double results_of(const Gemm& gemm, const Tiles& tiles) {
  const auto along = [&](Role role) {
    return gemm.product(role, [&](AxisId id) { return gemm.axes[id].results(tiles[id]); });
  };
  return 1.0 * along(Role::batch) * along(Role::row) * along(Role::column);
}

/// The longest run of those that is contiguous in the output.
double output_run(const Gemm& gemm, const Tiles& tiles) {
  int64_t run = 1;
  for (bool longer = true; longer;) {
    longer = false;
    for (AxisId id = 0; id < std::ssize(tiles); ++id) {
      if (gemm.axes[id].output_stride != run || gemm.axes[id].results(tiles[id]) == 1) continue;
      run *= gemm.axes[id].results(tiles[id]);
      longer = true;
    }
  }
  return run;
}

/// How many passes of local memory it takes to fetch the left operand, for each that it would at best.
double fetch_conflicts(const Tiling& tiling) {
  const bool by_elements = tiling.fetch() == Fetch::elements;
  const bool halves_words = by_elements && size_of(tiling.gemm.type) == 2 && !tiling.pairs_rows();
  const bool is_cramped =
      by_elements && tiling.patch_is_box && reach(tiling.left(), 0, tiling.tiles, tiling.left_vector) <= 16;
  return (halves_words ? 2 : 1) * (1 + (tiling.spans_lines() ? kSpanConflicts : 0) + (is_cramped ? kBoxConflicts : 0));
}

/// Local memory takes its share of a processor's first cache in steps.
double first_cache_bytes(const Tiling& tiling) {
  constexpr int64_t kStep = 32 << 10;
  const int64_t spare = tiling.target.local_bytes + kReservedLocalBytes - tiling.resident * local_bytes(tiling);
  return static_cast<double>((28 << 10) + spare - spare % kStep);
}

/// How many neighbouring elements of the output one store of a warp covers.
int64_t store_run(const Tiling& tiling) {
  const auto stride = [&](Role role) { return tiling.gemm.axes[tiling.order(role).front()].output_stride; };
  if (stride(Role::column) == 1) return 4 * tiling.column_run();
  if (stride(Role::row) == 1) return tiling.pairs_rows() ? 16 : 8;
  return stride(Role::row) <= 8 && tiling.batches > 1 ? 16 : 1;
}

}  // namespace

double read_bytes(const Operand& operand, const Tiles& tiles, int vector) {
  const double run = run_of(operand, tiles, vector);
  const double moved = round_up(static_cast<int64_t>(run) * size_of(operand.value.type()), kSectorBytes) + kRunBytes;
  return volume(operand, tiles, vector) / run * moved;
}

double written_bytes(const Gemm& gemm, const Tiles& tiles, int bytes) {
  const double run = output_run(gemm, tiles) * bytes;
  return results_of(gemm, tiles) * bytes * std::min(1 + kSectorBytes / 2 / run, 4.0);
}

Estimate::Supply Estimate::by_threads(const Operand& operand, const Tiles& tiles, int vector) {
  const double elements = volume(operand, tiles, vector);
  const double bytes = size_of(operand.value.type());
  const double run = run_of(operand, tiles, vector) * bytes;
  const double runs = elements * bytes / run;
  const double copies = elements / vector;
  return {.reading = read_bytes(operand, tiles, vector) / kReadBytesPerCycle,
          .buffered = runs * std::ceil(run / kBankBytes) * kBankBytes,
          .passes = runs * (run / kBankBytes + (std::fmod(run, kBankBytes) != 0 ? kRunPasses : 0)) +
                    kCopyPasses * copies / kir::kWarpSize,
          .copies = copies,
          .computing = elements * operand.cost,
          .waits = !operand.can_be_copied(vector)};
}

Estimate::Supply Estimate::by_engine(const Operand& operand, const Tiles& tiles, bool swizzled) {
  const double bytes = volume(operand, tiles, operand.vector) * size_of(operand.value.type());
  const double line = swizzled ? kBankBytes : reach(operand, 0, tiles, operand.vector) * size_of(operand.value.type());
  return {.reading = read_bytes(operand, tiles, operand.vector) / kReadBytesPerCycle,
          .engine = bytes / line * kLineCycles + bytes / kBankBytes * (swizzled ? kSwizzledCycles : kPaddedCycles),
          .passes = kBulkPasses * bytes / kBankBytes};
}

Estimate::Supply Estimate::of_right(const Tiling& tiling) {
  const double panel = 1.0 * tiling.slices * tiling.slice_depth * tiling.columns;
  const double passes = panel * size_of(tiling.gemm.type) / kBankBytes;
  if (tiling.packed)
    return {.reading = tiling.parts() * passes * kBankBytes / kPanelBytesPerCycle,
            .passes = kBulkPasses * tiling.parts() * passes};
  if (tiling.panel_is_boxes) return by_engine(tiling.gemm.right, tiling.tiles, true);
  Supply supply = by_threads(tiling.gemm.right, tiling.tiles, tiling.right_vector());
  supply.splitting = tiling.splits_panel() ? panel : 0;
  supply.passes += tiling.splits_panel() ? (1 + tiling.parts()) * passes : 0;
  // Threads that read along the columns write to a panel that runs along the depth, in a few banks.
  const Dimension& first = tiling.gemm.right.dimensions.front();
  if (!tiling.panel.transposed && first.stride == 1 &&
      tiling.gemm.axes[first.members.front().axis].role == Role::column)
    supply.passes += kCrossingPasses * supply.copies / kir::kWarpSize;
  return supply;
}

Estimate::Estimate(const Tiling& tiling)
    : processors_(tiling.target.processors),
      left_(tiling.patch_is_box ? by_engine(tiling.left(), tiling.tiles, tiling.patch_is_swizzled)
                                : by_threads(tiling.left(), tiling.tiles, tiling.left_vector)),
      right_(of_right(tiling)),
      results_(results_of(tiling.gemm, tiling.tiles)),
      tensors_(1.0 + tiling.gemm.inputs_of_each_result.size()) {
  const Gemm& gemm = tiling.gemm;
  weigh_multiplying(tiling);
  for (const Spread& spread : gemm.spreads) taps_ *= tiling.tiles[spread.tap];
  Tiles whole;
  for (const Axis& axis : gemm.axes) whole.push_back(axis.extent());
  input_bytes_ = (volume(gemm.left, whole, 1) + volume(gemm.right, whole, 1)) * size_of(gemm.type);

  // Folded phases leave vectors misaligned, and a sector that two work-groups share is read before it is written.
  const int bytes = size_of(tiling.result_type);
  const auto run = static_cast<int64_t>(output_run(gemm, tiling.tiles));
  output_vector_ = static_cast<int>(std::gcd(run, std::gcd(gemm.output_alignment, kChunkBytes / bytes)));
  const bool splits_pairs = output_vector_ == 1 && store_run(tiling) >= 16;
  const bool straddles = std::gcd(run, gemm.output_alignment) * bytes < kSectorBytes;
  segments_ =
      tensors_ * results_ / store_run(tiling) *
      (1 + (gemm.form.fold ? 1 : 0) + (splits_pairs ? kOddSegments : 0) + (straddles ? kStraddlingSegments : 0));
  const double sharing =
      (run * bytes < kSectorBytes ? kSharedSectorCycles : 0) +
      (output_vector_ * bytes < kChunkBytes ? kRaggedRunCycles / static_cast<double>(run * bytes) : 0);
  writing_ = tensors_ * (written_bytes(gemm, tiling.tiles, bytes) / kWriteBytesPerCycle + sharing * results_ * bytes);
}

void Estimate::weigh_multiplying(const Tiling& tiling) {
  const kir::MultiplyAtom& atom = *tiling.atom;
  const double bytes = size_of(atom.input);
  const double depth = 1.0 * tiling.slices * tiling.slice_depth;
  const double rate = atom.asynchronous() ? kWarpgroupRate / bytes : bytes == 8 ? kDoubleRate : kWarpRate / bytes;
  tensor_ = depth * tiling.rows * tiling.columns * tiling.products / rate;

  // Phases and taps that meet the same elements share their fetches.
  Tiles one_row = tiling.tiles;
  for (AxisId axis : tiling.gemm.axes_of(Role::row)) one_row[axis] = 1;
  const bool chained = tiling.products > 1;
  const double distinct = chained ? depth : std::clamp<double>(volume(tiling.left(), one_row, 1), atom.depth, depth);
  const double fetched = distinct * tiling.rows * tiling.column_units;
  const bool by_elements = tiling.fetch() == Fetch::elements;
  const double readers =
      atom.asynchronous() ? 1.0 * tiling.rows / atom.rows * tiling.products : tiling.row_units * tiling.parts();
  passes_ = (depth * tiling.columns * readers + fetched * fetch_conflicts(tiling)) * bytes / kBankBytes;
  fetches_ = by_elements ? fetched : fetched * bytes / kChunkBytes;
  additions_ = (chained ? depth / 32 * tiling.rows * tiling.columns : 0) + (bytes == 4 ? fetched * tiling.parts() : 0);
  if (atom.asynchronous())
    rounds_ = chained ? tiling.slabs * std::max<double>(tiling.batches, depth / 32)
                      : fetched * bytes / kChunkBytes / tiling.threads / 4;
}

/// `together` is how many work-groups share the processor.
double Estimate::step_cycles(const Tiling& tiling, double together) const {
  const Supply right = tiling.keeps_panels ? Supply{} : right_;
  const double copies = left_.copies + right.copies;
  const double computing = left_.computing + right.computing;
  const double issuing =
      kIssueCycles * (fetches_ + additions_ + 4 * copies + 3 * right.splitting + computing / 3) / kLanes;
  const double busy = overlapped({tensor_, kPassCycles * (passes_ + left_.passes + right.passes), issuing});

  // One warp's instructions mostly wait for each other.
  const double loading = kCopyCycles * copies + kComputeCycles * computing + kSplitCycles * right.splitting;
  const double own = kFetchCycles * fetches_ + kAdditionCycles * additions_ + (tiling.relays ? 0 : loading);
  const double waits = rounds_ * (tiling.overlaps_rounds() ? kOverlappedRoundCycles : kRoundCycles) +
                       (tiling.relays ? kRelayCycles : kBarrierCycles);
  const double alone =
      (tensor_ * (tiling.overlaps_rounds() ? kOverlappedShare : 1) * kLanes + own) / tiling.threads + waits;

  const double reading = left_.reading + right.reading;
  const double held = (tiling.overlaps_rounds() ? 0.5 : 0) + (tiling.relays && right.splitting > 0 ? 0.5 : 0);
  const bool waits_for_loads = left_.waits || right.waits;
  const double ahead = waits_for_loads ? 1 : tiling.stages - 1 - held;
  const double buffering = kBufferCycles * (left_.buffered + right.buffered) / first_cache_bytes(tiling);
  return overlapped({together * busy, alone, together * reading, together * buffering,
                     together * (left_.engine + right.engine), (kMemoryLatency + reading) / ahead,
                     tiling.relays ? loading / tiling.loaders() + (waits_for_loads ? kLoadLatency : 0) : 0});
}

/// The `tail` is what only the last job cannot hide behind the next.
double Estimate::job_cycles(const Tiling& tiling, double together, double& tail) const {
  const double multiplying = tiling.steps * step_cycles(tiling, together);
  const double each = (kResultCycles + (tiling.splits > 1 ? 0 : kOperatorCycles * tiling.gemm.epilogue_cost)) / kLanes;
  const double bytes = 1.0 * tiling.sums() * size_of(tiling.written());
  double finishing = kJobCycles + (tiling.tray_holds == TrayHolds::sums ? 0 : tiling.sums() * each);
  tail = 0;
  if (tiling.has_tray()) {
    const double work = results_ * ((tiling.tray_holds == TrayHolds::sums ? each : 1 / kLanes) +
                                    (2 * (taps_ - 1) + kStoreCycles / output_vector_) / kLanes);
    const double draining =
        overlapped({writing_, kDrainCycles * work * kLanes / (tiling.relays ? tiling.drainers() : tiling.threads)});
    finishing += kFillCycles * bytes / kBankBytes;
    (tiling.relays ? tail : finishing) += draining;
  } else {
    finishing += tiling.splits > 1 ? bytes / kPartBytesPerCycle : writing_ + kSegmentCycles * segments_;
  }
  if (tiling.teams == 1)
    return overlapped({multiplying + finishing * (1 + (together - 1) * kUnhiddenShare), together * tail});
  tail = finishing;
  return overlapped({multiplying + kTeamShare * finishing, (multiplying + finishing) / tiling.teams});
}

/// The kernels that come before and after the product.
double Estimate::other_kernel_cycles(const Tiling& tiling) const {
  const double packed =
      1.0 * tiling.jobs_across() * tiling.count(Role::depth) * tiling.slices * tiling.slice_depth * tiling.columns;
  const double parts = 1.0 * tiling.sums() * tiling.jobs() * size_of(tiling.atom->accumulator());
  return (tiling.packed ? kPackLaunchCycles + kPackCycles * packed / processors_ : 0) +
         (tiling.splits > 1 ? kMergeLaunchCycles + parts / processors_ / kMergeBytesPerCycle : 0);
}

double Estimate::cycles(const Tiling& tiling) const {
  const double jobs = tiling.jobs();
  const double together = std::min<double>(tiling.resident, std::ceil(jobs / processors_));
  const Registers registers = share_registers(tiling);
  const double crowding = 1 + kCrowding * std::max(0.0, registers.needed / registers.multiplier - 0.75) +
                          (tiling.teams * tiling.resident > 2 ? kManyTeams : 0);
  double tail = 0;
  const double product = std::ceil(jobs / tiling.groups()) * job_cycles(tiling, together, tail) * crowding;
  const double bytes =
      input_bytes_ + (tiling.splits > 1 ? 0 : jobs * results_ * tensors_ * size_of(tiling.result_type));
  const double first_step = together * (left_.reading + (tiling.keeps_panels ? 0 : right_.reading));
  const double copiers = tiling.relays ? tiling.loaders() : tiling.threads;
  const double gathering = tiling.keeps_panels && !tiling.packed
                               ? tiling.steps * (right_.passes + right_.reading + kCopyCycles * right_.copies / copiers)
                               : 0;
  return kLaunchCycles + (tiling.relays ? kRelayLaunchCycles : 0) + first_step + gathering +
         overlapped(
             {product + kTailShare * tail, bytes / processors_ / kMemoryBytesPerCycle + kMemoryShare * product}) +
         other_kernel_cycles(tiling);
}

double Estimate::least_cycles(const Tiling& tiling) const {
  const double step =
      overlapped({tensor_, kPassCycles * (passes_ + left_.passes + right_.passes), left_.reading + right_.reading});
  const double job = tiling.count(Role::depth) * step + kJobCycles;
  const double jobs = tiling.jobs();
  // Few jobs can be split.
  const double splits = std::clamp<double>(std::floor(processors_ / jobs), 1, tiling.count(Role::depth));
  const double parts = splits > 1 ? tiling.sums() * 4 / kPartBytesPerCycle : 0;
  return std::ceil(jobs / processors_) * (job / splits + writing_ / 2) + 2 * parts;
}

}  // namespace kiln::templates::contraction
