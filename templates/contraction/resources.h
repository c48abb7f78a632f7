#pragma once

#include "templates/contraction/tiling.h"

/// What a schedule needs of a processor's registers and local memory.
namespace kiln::templates::contraction {

/// With this many more than they need, multipliers take longer rounds.
inline constexpr int kSpareRegisters = 16;

/// The registers of one thread.
struct Registers {
  int at_launch = 0;
  int loader = 0;
  int drainer = 0;
  int multiplier = 0;
  double needed = 0;  ///< By a multiplier, roughly.
};
Registers share_registers(const Tiling& tiling);

/// Whether warpgroups can signal to each other and trade registers. The atom must be asynchronous: only the wait for
/// one shows that a stage has been read, so that the copy engine may overwrite it.
bool can_relay(const Tiling& tiling);

/// Of one work-group.
int64_t local_bytes(const Tiling& tiling);

/// The most stages with which a processor has room for `resident` work-groups; 0 if their threads do not fit.
int most_stages(const Tiling& tiling);

}  // namespace kiln::templates::contraction
