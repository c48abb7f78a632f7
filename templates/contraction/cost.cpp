#include "templates/contraction/cost.h"

#include <algorithm>
#include <cmath>

namespace kiln::templates::contraction {
namespace {

// Times are in cycles of one processor while all are busy. The weights were fitted to several hundred schedules of
// convolutions, their gradients and matrix products on an H100.
constexpr int kRegisterFile = 65536;
constexpr int kMostRegisters = 255;
constexpr int kReservedLocalBytes = 1024;  // For each resident work-group.
constexpr double kSectorBytes = 32;
constexpr double kReadBytesPerCycle = 26;
constexpr double kSharedReadBytesPerCycle = 115;  // Of a packed operand, which many processors read at about one time.
constexpr double kWriteBytesPerCycle = 16;
constexpr double kPartBytesPerCycle = 7;  // Of the parts of a split sum, which all processors write at once.
constexpr double kMemoryLatency = 1700;
constexpr double kStepCycles = 260;
constexpr double kJobCycles = 470;
constexpr double kLaunchCycles = 4500;

/// The larger of two times that overlap, and a share of the smaller one, since they never overlap fully.
double overlapped(double a, double b, double share) { return std::max(a, b) + share * std::min(a, b); }

double volume(const Operand& operand, const Tiles& tiles, int vector) {
  double elements = 1;
  for (std::size_t i = 0; i < operand.dimensions.size(); ++i) elements *= reach(operand, i, tiles, vector);
  return elements;
}

bool left_passes_through_registers(const Tiling& tiling) { return !tiling.gemm.left.can_be_copied(tiling.left_vector); }

bool right_passes_through_registers(const Tiling& tiling) {
  return !tiling.packed && !tiling.gemm.right.can_be_copied(tiling.right_vector());
}

/// How many accesses to global memory one step takes, over all threads.
double copies(const Tiling& tiling) {
  const double left = volume(tiling.gemm.left, tiling.tiles, tiling.left_vector) / tiling.left_vector;
  return left +
         (tiling.packed ? 0.0 : 1.0 * tiling.slices * tiling.slice_depth * tiling.columns / tiling.right_vector());
}

double registers(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  const kir::MultiplyAtom& atom = *tiling.atom;
  const double words = std::max(1, size_of(gemm.type) / 4);
  double total = 36 + 1.0 * tiling.sums() / tiling.threads * words;
  if (tiling.products > 1) total += 16 + tiling.unit_columns() / 2.0 * (atom.asynchronous() ? 1 : tiling.slabs);
  total += atom.asynchronous() ? 16 : 4.0 * tiling.slabs + tiling.unit_columns() / 4.0;
  if (left_passes_through_registers(tiling)) {
    total += volume(gemm.left, tiling.tiles, tiling.left_vector) / tiling.threads * words;
  }
  if (right_passes_through_registers(tiling)) total += 1.0 * tiling.panel.elements / tiling.threads * words;
  return total;
}

int register_limit(const Tiling& tiling) {
  return std::min(kMostRegisters, kRegisterFile / (tiling.threads * tiling.resident) / 8 * 8);
}

bool passes_through_registers(const Tiling& tiling) {
  return left_passes_through_registers(tiling) || right_passes_through_registers(tiling);
}

/// The cycles for which one step keeps the tensor cores, local memory or the instruction schedulers busy.
double multiply_cycles(const Tiling& tiling) {
  const kir::MultiplyAtom& atom = *tiling.atom;
  const int bytes = size_of(atom.input);
  const double depth = 1.0 * tiling.slices * tiling.slice_depth;
  const double rate = atom.asynchronous() ? 4096.0 / bytes : bytes == 8 ? 145 : 2900.0 / bytes;
  const double tensor = depth * tiling.rows * tiling.columns * tiling.products / rate;

  const double left_passes = depth * tiling.rows * tiling.column_units * bytes / kBankBytes;
  const double right_readers =
      atom.asynchronous() ? 1.0 * tiling.rows / atom.rows * tiling.products : 1.0 * tiling.row_units * tiling.parts();
  const double local = left_passes * (bytes == 2 && tiling.fetch() == Fetch::elements ? 1.7 : 1) +
                       (depth * tiling.columns * bytes * right_readers + tiling.stage_bytes()) / kBankBytes;
  const bool splits_parts = atom.input == DType::f32;
  const double feeding = 0.7 * local + tensor / 3 + (splits_parts ? 0.75 * left_passes : 0);
  const double staging = copies(tiling) * (passes_through_registers(tiling) ? 0.12 : 0.04) +
                         (splits_parts && !tiling.packed ? 0.04 * depth * tiling.columns : 0);
  return std::max(tensor, feeding) + staging;
}

double step_read_cycles(const Tiling& tiling) {
  const Gemm& gemm = tiling.gemm;
  const double panels = 1.0 * tiling.panels_elements() * size_of(gemm.type);
  return read_cycles(gemm.left, tiling.tiles, tiling.left_vector) +
         (tiling.packed ? panels / kSharedReadBytesPerCycle
                        : read_cycles(gemm.right, tiling.tiles, tiling.right_vector()));
}

/// How many neighbouring elements of the output one store of a warp covers.
int64_t store_run(const Tiling& tiling, DType type) {
  const auto stride = [&](Role role) { return tiling.gemm.axes[tiling.order(role).front()].output_stride; };
  if (stride(Role::column) == 1) return 4 * tiling.column_run(type);
  if (stride(Role::row) == 1) return tiling.pairs_rows() ? 16 : 8;
  return stride(Role::row) <= 8 && tiling.batches > 1 ? 16 : 1;
}

double job_write_cycles(const Tiling& tiling, DType type) {
  if (tiling.splits > 1) return tiling.sums() * size_of(tiling.atom->accumulator()) / kPartBytesPerCycle;
  const bool splits_sectors = store_run(tiling, type) * size_of(type) < kSectorBytes;
  return write_cycles(tiling.gemm, tiling.tiles, size_of(type)) + (splits_sectors ? 0.09 * tiling.sums() : 0);
}

/// The kernels that come before and after the product.
double other_kernel_cycles(const Tiling& tiling, const Target& target) {
  double cycles = 0;
  if (tiling.packed) {
    const double panels = 1.0 * tiling.count(Role::batch) * tiling.count(Role::column) * tiling.count(Role::depth);
    cycles += kLaunchCycles + panels * tiling.panel.elements / 3 / target.processors;
  }
  if (tiling.splits > 1) {
    const double bytes = 1.0 * tiling.sums() * tiling.jobs() * size_of(tiling.atom->accumulator());
    cycles += kLaunchCycles + bytes / target.processors / kWriteBytesPerCycle;
  }
  return cycles;
}

}  // namespace

bool fits(const Tiling& tiling, const Target& target) {
  const int threads = tiling.threads * tiling.resident;
  const int64_t local_bytes = tiling.stages * tiling.stage_bytes() + kBankBytes + kReservedLocalBytes;
  return tiling.threads <= target.max_threads && threads <= target.resident_threads && tiling.unit_columns() <= 256 &&
         registers(tiling) <= register_limit(tiling) &&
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
  const double moved = round_up(static_cast<int64_t>(run * bytes), kSectorBytes) + 0.75 * kSectorBytes;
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
  const double writing = job_write_cycles(tiling, output.type.dtype);
  const double finishing = tiling.sums() * (4 + (tiling.splits > 1 ? 0 : tiling.gemm.epilogue_cost)) / 128.0;

  // One work-group alone waits at every step, and a single warp for each scheduler leaves gaps.
  const double gaps = (tiling.products > 1 ? 0.48 : 0.21) * 128 / tiling.threads;
  const double latency = (kMemoryLatency + reading) / (passes_through_registers(tiling) ? 1 : tiling.stages - 1);
  const double step = std::max({busy * (1 + gaps) + kStepCycles, reading, latency});
  const double alone = tiling.steps * step + writing + finishing + kJobCycles;
  const double among_others = overlapped(tiling.steps * busy + finishing, tiling.steps * reading + writing, 0.7);

  const int64_t jobs = ceil_div(tiling.jobs(), problem.target.processors);
  const double product = overlapped(ceil_div(jobs, tiling.resident) * alone, jobs * among_others, 0.27) / 1.27;
  const double crowding = 1 + 0.38 * std::max(0.0, registers(tiling) / register_limit(tiling) - 0.75);
  return kLaunchCycles + reading * tiling.resident + product * crowding + other_kernel_cycles(tiling, problem.target);
}

}  // namespace kiln::templates::contraction
