#include "templates/contraction/resources.h"

#include <algorithm>

#include "templates/candidates.h"

namespace kiln::templates::contraction {
namespace {

constexpr int kMostRegisters = 255;
constexpr int kRegisterGranule = 8;
constexpr int kMostStages = 12;
constexpr int kSignalBytes = 256;
/// Those that ptxas keeps apart from the operands of tensor cores.
constexpr int kWorkingRegisters = 26;

/// What a loader and a drainer would like, and what they can do with if the multipliers need the rest.
constexpr std::pair<int, int> kServingRegisters[] = {{64, 96}, {48, 80}, {40, 64}, {32, 56}};

constexpr int kAskingRegisters = 32;  // Of a loader that leaves it all to the copy engine.

double words_of(const Tiling& tiling) { return std::max(1, size_of(tiling.gemm.type) / 4); }

double multiplying_registers(const Tiling& tiling) {
  const kir::MultiplyAtom& atom = *tiling.atom;
  double total = 1.0 * tiling.sums() / tiling.threads * words_of(tiling);
  if (tiling.products > 1) total += 16 + tiling.unit_columns() / 2.0 * (atom.asynchronous() ? 1 : tiling.slabs);
  return total + (atom.asynchronous() ? 16 : 4.0 * tiling.slabs + tiling.unit_columns() / 4.0);
}

/// Those that operands pass through, over all threads.
double passing_registers(const Tiling& tiling) {
  const double left =
      tiling.left_passes_through_registers() ? volume(tiling.left(), tiling.tiles, tiling.left_vector) : 0;
  return (left + (tiling.right_passes_through_registers() ? tiling.panel.elements : 0)) * words_of(tiling);
}

int whole_granules(int registers) { return registers / kRegisterGranule * kRegisterGranule; }

}  // namespace

Registers share_registers(const Tiling& tiling) {
  const int even = std::min(kMostRegisters, whole_granules(kRegisterFile / (tiling.all_threads() * tiling.resident)));
  Registers shares{.at_launch = even, .multiplier = even, .needed = multiplying_registers(tiling)};
  if (!tiling.relays) {
    shares.needed += 36 + passing_registers(tiling) / tiling.threads;
    return shares;
  }
  shares.needed += kWorkingRegisters;
  const auto passing =
      static_cast<int>(round_up(static_cast<int64_t>(passing_registers(tiling)) / tiling.loaders(), kRegisterGranule));
  for (const auto& [loader, drainer] : kServingRegisters) {
    shares.loader = even == kMostRegisters ? even
                                           : std::min(tiling.threads_copy() ? loader + passing : kAskingRegisters,
                                                      whole_granules(kMostRegisters));
    shares.drainer = drainer;
    const int left = even * tiling.all_threads() - shares.loader * tiling.loaders() - drainer * tiling.drainers();
    shares.multiplier = even == kMostRegisters
                            ? even
                            : whole_granules(std::min(kMostRegisters, left / (tiling.threads * tiling.teams)));
    if (shares.multiplier >= shares.needed + (tiling.products == 1 ? kSpareRegisters : 0)) break;
  }
  return shares;
}

bool can_relay(const Tiling& tiling) {
  const Target& target = tiling.target;
  return target.backend == Backend::ptx && target.generation == info(kir::HardwareOp::take_registers).since &&
         tiling.atom->asynchronous();
}

int64_t local_bytes(const Tiling& tiling) {
  const int64_t elements = tiling.stages * tiling.patch_elements + tiling.panel_stages() * tiling.panels_elements();
  return elements * size_of(tiling.gemm.type) + tiling.tray_bytes + kSignalBytes + kReservedLocalBytes;
}

int most_stages(const Tiling& tiling) {
  const Target& target = tiling.target;
  const int threads = tiling.all_threads();
  if (threads > target.max_threads || threads * tiling.resident > target.resident_threads) return 0;
  const Registers registers = share_registers(tiling);
  // ptxas wants each single instruction to fit in the registers that a thread starts with.
  const int64_t widest = tiling.atom->asynchronous() ? tiling.unit_columns() / 2 : kWorkingRegisters + 8;
  if (tiling.unit_columns() > 256 || registers.needed > registers.multiplier ||
      widest + kWorkingRegisters > registers.at_launch)
    return 0;

  const int bytes = size_of(tiling.gemm.type);
  const int64_t share = (target.local_bytes + kReservedLocalBytes) / tiling.resident - kReservedLocalBytes;
  const int64_t kept = tiling.keeps_panels ? tiling.steps * tiling.panels_elements() * bytes : 0;
  const int64_t each = tiling.keeps_panels ? tiling.patch_elements * bytes : tiling.stage_bytes();
  return static_cast<int>(std::min<int64_t>((share - kSignalBytes - tiling.tray_bytes - kept) / each, kMostStages));
}

}  // namespace kiln::templates::contraction
