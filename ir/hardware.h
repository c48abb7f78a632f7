#pragma once

#include <cstdint>
#include <string_view>

#include "ir/multiply_atom.h"

namespace kiln::kir {

/// What a GPU can do beyond arithmetic, loads and stores. Each comment gives the addresses in brackets and the operands
/// in parentheses; other names are those of `HardwareSettings`. Sums lie in a thread's buffer, at a constant address.
/// An operation that has a result has no other effect.
enum class HardwareOp : std::uint8_t {
  /// [local, global] (wanted, valid): if wanted, starts to copy `count` elements, or zeros unless they are valid.
  copy_async,
  commit_copies,  ///< Makes one batch of the copies that this thread has started since its last.
  await_copies,   ///< Waits until at most the `count` latest of this thread's batches are unfinished.

  init_signal,  ///< [signal]: readies a local `u64`, whose phases each end after `count` arrivals.
  arrive,       ///< [signal] (wanted): if wanted, arrives, after this thread's earlier accesses to local memory.
  arrive_after_copies,  ///< [signal]: arrives once this thread's every `copy_async` so far has finished.
  /// [local, global, signal]: starts to copy `count` elements, in whole chunks of 16 bytes, and arrives when they have.
  copy_bulk,
  /// [local, signal] (map, five coordinates): the same for the box of a map of `rank` dimensions that starts there.
  copy_box,
  prefetch_map,  ///< (map): brings the map itself near the copy engine.
  await_signal,  ///< [signal] (parity): waits for the end of the phase whose number has this parity.
  /// Shows this thread's writes to local memory to `multiply_async` and `copy_bulk` after the next barrier.
  publish_local,

  /// Leaves each thread of a warpgroup with `count` registers, by giving some up or by waiting for those that others
  /// do.
  give_registers,
  take_registers,
  uniform,  ///< (number): the same `u32`, with the promise that all of a warp's threads have it.
  conceal,  ///< (number): the same, but compilers cannot see how it follows from the counters of loops.

  /// [local]: loads `count` matrices of 8 lines of 16 bytes, one into each register of the result, as the blocks of
  /// an atom's operand, or `transposed`. Thread `8 * m + i` of the warp has the address of line `i` of matrix `m`.
  load_matrices,
  round_tf32,  ///< (number): the nearest `f32` that tensor cores read without loss.
  clear,       ///< [sums]: sets `count` of them to 0.
  multiply,    ///< [sums] (left, right): adds a product by `atom` to the sums, or, if `fresh`, replaces them.

  begin_multiplies,  ///< Comes between writing registers and the `multiply_async` that reads them.
  /// [sums, local] (left, distance): starts a `multiply` with `count` columns. The right operand lies in chunks of 16
  /// bytes along its depth or, if `transposed`, along its columns, from `distance` chunks past the address. Those of
  /// successive lines are adjacent, and those of one line are `pitch` elements apart. If it is `swizzled`, the
  /// same holds of pieces of 128 bytes, as a `BoxMap` leaves them.
  multiply_async,
  commit_multiplies,  ///< Like `commit_copies`.
  await_multiplies,   ///< Like `await_copies`.
  end_multiplies,     ///< Waits for them all, after a loop that leaves some in flight.
  settle,             ///< [sums]: keeps accesses to `count` sums on their side of a wait for multiplies.
};

/// The constants of one use of an operation.
struct HardwareSettings {
  const MultiplyAtom* atom = nullptr;
  int count = 0;
  int pitch = 0;
  int rank = 0;
  bool transposed = false;
  bool swizzled = false;
  bool fresh = false;
};

struct HardwareInfo {
  std::string_view name;  ///< The enumerator's.
  int since;              ///< The first `Target::generation` that has it.
  int addresses;
  int operands;
  /// Whether threads trade values in it. Every thread of the work-group then reaches it, or none does.
  bool is_collective;
};
const HardwareInfo& info(HardwareOp op);

}  // namespace kiln::kir
