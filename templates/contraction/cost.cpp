#include "templates/contraction/cost.h"

#include <algorithm>
#include <cmath>

namespace kiln::templates::contraction {
namespace {

// The figures are an H100's, for one processor while all of them are busy.
constexpr int kRegisterFile = 65536;
constexpr int kMostRegisters = 255;
constexpr int kReservedLocalBytes = 1024;  // For each resident work-group.
constexpr double kSectorBytes = 32;
constexpr double kReadBytesPerCycle = 28;
constexpr double kSharedReadBytesPerCycle = 55;  // Of a packed operand, which many processors read at about one time.
constexpr double kWriteBytesPerCycle = 24;
constexpr double kMemoryLatency = 1200;
constexpr double kLaunchCycles = 3500;

/// The larger of two times that overlap, and a little of the smaller one, since they never overlap fully.
double overlapped(double a, double b) { return std::max(a, b) + 0.25 * std::min(a, b); }

double volume(const Operand& operand, const Tiles& tiles, int vector) {
  double elements = 1;
  for (std::size_t i = 0; i < operand.dimensions.size(); ++i) elements *= reach(operand, i, tiles, vector);
  return elements;
}

bool left_passes_through_registers(const Tiling& tiling) { return !tiling.gemm.left.can_be_copied(tiling.left_vector); }

bool right_passes_through_registers(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  return !tiling.packed && (gemm.type == DType::f32 || !gemm.right.can_be_copied(tiling.right_vector()));
}

/// How many accesses to global memory one step takes, over all threads.
double copies(const Tiling& tiling) {
  const double left = volume(tiling.gemm.left, tiling.tiles, tiling.left_vector) / tiling.left_vector;
  return left +
         (tiling.packed ? 0.0 : 1.0 * tiling.slices * tiling.slice_depth * tiling.columns / tiling.right_vector());
}

double sums(const Tiling& tiling) { return 1.0 * tiling.batches * tiling.rows * tiling.columns; }

double registers(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  const kir::MultiplyAtom& atom = *tiling.atom;
  const double words = size_of(gemm.type) / 4.0;
  double total = 36 + sums(tiling) / tiling.threads * std::max(1.0, words);
  if (tiling.products > 1) total += 16 + tiling.unit_columns() / 2.0 * (atom.asynchronous() ? 1 : tiling.slabs);
  total += atom.asynchronous() ? 16 : 4.0 * tiling.slabs + tiling.unit_columns() / 4.0;
  if (left_passes_through_registers(tiling)) {
    total += volume(gemm.left, tiling.tiles, tiling.left_vector) / tiling.threads * std::max(1.0, words);
  }
  if (right_passes_through_registers(tiling)) {
    total += 1.0 * tiling.panel.elements / tiling.threads * std::max(1.0, words);
  }
  return total;
}

/// The cycles for which one step keeps the tensor cores, local memory or the instruction schedulers busy.
double multiply_cycles(const Tiling& tiling) {
  const kir::MultiplyAtom& atom = *tiling.atom;
  const int bytes = size_of(atom.input);
  const double depth = 1.0 * tiling.slices * tiling.slice_depth;
  const double rate = atom.asynchronous() ? 4096.0 / bytes : bytes == 8 ? 128 : 2600.0 / bytes;
  const double tensor = depth * tiling.rows * tiling.columns * tiling.products / rate;
  const double left_bytes = depth * tiling.rows * tiling.column_units * bytes;
  const double right_reads =
      atom.asynchronous() ? 1.0 * tiling.rows / atom.rows * tiling.products : 1.0 * tiling.row_units * tiling.parts();
  const double waste = tiling.fetch() != Fetch::elements ? 1 : bytes == 2 ? 2.2 : 1.2;
  const double shared = tiling.batches > 1 && tiling.products == 1 && atom.asynchronous() ? 0.75 : 1;
  const double local =
      (left_bytes * waste * shared + depth * tiling.columns * bytes * right_reads + tiling.stage_bytes()) / kBankBytes;
  const double splitting = tiling.products > 1 ? left_bytes / bytes * 3 / 128 : 0;
  return std::max(tensor, local + splitting / 2 + 0.3 * tensor) + copies(tiling) / 64;
}

double step_read_cycles(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  const double panels = 1.0 * tiling.parts() * tiling.panel.elements * size_of(gemm.type);
  return read_cycles(gemm.left, tiling.tiles, tiling.left_vector) +
         (tiling.packed ? panels / kSharedReadBytesPerCycle
                        : read_cycles(gemm.right, tiling.tiles, tiling.right_vector()));
}

/// The kernels that come before and after the product.
double other_kernel_cycles(const Tiling& tiling, const Target& target) {
  double cycles = 0;
  if (tiling.packed) {
    const double panels = 1.0 * tiling.count(Role::batch) * tiling.count(Role::column) * tiling.count(Role::depth);
    cycles += kLaunchCycles + panels * tiling.panel.elements * 0.6 / target.processors;
  }
  if (tiling.splits > 1) {
    const double bytes = sums(tiling) * tiling.jobs() * size_of(tiling.atom->accumulator());
    cycles += kLaunchCycles + bytes / target.processors / kWriteBytesPerCycle;
  }
  return cycles;
}

}  // namespace

bool fits(const Tiling& tiling, const Target& target) {
  const int threads = tiling.threads * tiling.resident;
  const int64_t local_bytes = tiling.stages * tiling.stage_bytes() + kBankBytes + kReservedLocalBytes;
  return tiling.threads <= target.max_threads && threads <= target.resident_threads && tiling.unit_columns() <= 256 &&
         registers(tiling) <= std::min(kMostRegisters, kRegisterFile / threads / 8 * 8) &&
         local_bytes * tiling.resident <= target.local_bytes + kReservedLocalBytes;
}

double read_cycles(const Operand& operand, const Tiles& tiles, int vector) {
  const double elements = volume(operand, tiles, vector);
  const double bytes = size_of(operand.value.type());
  // The longest run that is contiguous in memory.
  double run = 1;
  for (std::size_t i = 0; i < operand.dimensions.size() && std::abs(operand.dimensions[i].stride) <= run; ++i) {
    if (operand.dimensions[i].stride != 0) run *= reach(operand, i, tiles, vector);
  }
  const double moved = round_up(static_cast<int64_t>(run * bytes), kSectorBytes) + kSectorBytes / 2;
  return std::max(elements / run * moved / kReadBytesPerCycle, elements / vector / 8);
}

double write_cycles(const Gemm& gemm, const Tiles& tiles, int bytes) {
  double elements = 1;
  int64_t run = 1;
  for (AxisId id = 0; id < std::ssize(tiles); ++id) elements *= gemm.axes[id].role == Role::depth ? 1 : tiles[id];
  for (bool longer = true; longer;) {
    longer = false;
    for (AxisId id = 0; id < std::ssize(tiles); ++id) {
      if (gemm.axes[id].output_stride != run || tiles[id] == 1) continue;
      run *= tiles[id];
      longer = true;
    }
  }
  const double moved = std::min<double>(run * bytes + kSectorBytes / 2, 4.0 * run * bytes);
  return elements / run * moved / kWriteBytesPerCycle;
}

double estimate_cycles(const Problem& problem, const Tiling& tiling) {
  const ir::Tensor& output = problem.program.tensors[problem.group.stores.front().tensor];
  const double busy = multiply_cycles(tiling);
  const double reading = step_read_cycles(tiling);
  const double writing = tiling.splits > 1 ? sums(tiling) * size_of(tiling.atom->accumulator()) / kWriteBytesPerCycle
                                           : write_cycles(tiling.gemm, tiling.tiles, size_of(output.type.dtype));
  const double finishing = sums(tiling) / 24;

  // One work-group alone waits at every step, and a single warp for each scheduler leaves gaps.
  const bool waits_for_loads = right_passes_through_registers(tiling) || left_passes_through_registers(tiling);
  const double latency = (kMemoryLatency + reading) / (waits_for_loads ? 1 : tiling.stages - 1);
  const double step = std::max({busy * (tiling.threads <= 128 ? 1.3 : 1) + 250, reading, latency});
  const double alone = tiling.steps * step + overlapped(writing, finishing) + 600;
  const double among_others = overlapped(tiling.steps * busy + finishing / 2, tiling.steps * reading + writing);

  const int64_t jobs = ceil_div(tiling.jobs(), problem.target.processors);
  const double product = overlapped(ceil_div(jobs, tiling.resident) * alone, jobs * among_others) / 1.25;
  return kLaunchCycles + reading * tiling.resident + product + other_kernel_cycles(tiling, problem.target);
}

}  // namespace kiln::templates::contraction
