#include "ir/multiply_atom.h"

namespace kiln::kir {
namespace {

using ir::Index;

// Every atom is made of blocks of 8 lines. Four neighbouring threads share a line, each with one register of it.
constexpr int kBlockLines = 8;
constexpr int kLineThreads = 4;

Index line_in_block(const Index& thread) { return thread % kWarpSize / kLineThreads; }

/// A thread's elements go through a register first, then down `line_blocks` blocks, then across.
Place place_in_blocks(const Index& thread, const Index& element, int per_register, int line_blocks) {
  const Index block = element / per_register;
  return {.line = block % line_blocks * kBlockLines + line_in_block(thread),
          .step = (block / line_blocks * kLineThreads + thread % kLineThreads) * per_register + element % per_register};
}

/// The warps of a unit take equal shares of its rows.
Place place_in_rows(const MultiplyAtom& atom, const Index& thread, const Index& element, int per_register) {
  const int warp_rows = atom.rows * kWarpSize / atom.threads;
  const Place place = place_in_blocks(thread, element, per_register, warp_rows / kBlockLines);
  return {thread / kWarpSize * warp_rows + place.line, place.step};
}

int per_register(DType type) { return size_of(type) == 2 ? 2 : 1; }

}  // namespace

Place MultiplyAtom::left_place(const Index& thread, const Index& element) const {
  return place_in_rows(*this, thread, element, per_register(input));
}

Place MultiplyAtom::right_place(const Index& thread, const Index& element) const {
  return place_in_blocks(thread, element, per_register(input), 1);
}

Place MultiplyAtom::sum_place(const Index& thread, const Index& element) const {
  return place_in_rows(*this, thread, element, 2);
}

}  // namespace kiln::kir
