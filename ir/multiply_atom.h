#pragma once

#include <string_view>

#include "ir/index.h"
#include "kiln/dtype.hpp"

namespace kiln::kir {

inline constexpr int kWarpSize = 32;

/// A place in a matrix. For a left operand these are its row and its depth, for a right one its column and its depth,
/// and for sums their row and their column.
struct Place {
  ir::Index line;
  ir::Index step;
};

/// A tensor-core instruction, which adds a small matrix product to sums held in registers. The threads that issue it
/// together are a unit. It reads `f32` operands as `tf32`, without their last 13 bits.
struct MultiplyAtom {
  DType input;
  int rows;
  int depth;
  int threads;  ///< In a unit.
  int since;    ///< The first and the last `Target::generation` that has it.
  int until = 1000;

  /// Columns come in blocks of this many.
  static constexpr int kColumnBlock = 8;

  /// Whether it runs in the background, and reads its right operand, of up to 256 columns, from local memory.
  /// Otherwise both operands are in registers and there is one block of columns.
  constexpr bool asynchronous() const { return threads > kWarpSize; }
  constexpr DType accumulator() const { return input == DType::f64 ? DType::f64 : DType::f32; }
  constexpr bool exists_in(int generation) const { return since <= generation && generation <= until; }

  // How many elements one thread holds: of the left operand, and of the others for each block of columns.
  constexpr int left_elements() const { return rows * depth / threads; }
  constexpr int right_elements() const { return kColumnBlock * depth / kWarpSize; }
  constexpr int sum_elements() const { return rows * kColumnBlock / threads; }

  // Where each of those elements lies, for the given thread of the unit.
  Place left_place(const ir::Index& thread, const ir::Index& element) const;
  Place right_place(const ir::Index& thread, const ir::Index& element) const;
  Place sum_place(const ir::Index& thread, const ir::Index& element) const;
};

/// For each type, the faster atoms come first.
inline constexpr MultiplyAtom kMultiplyAtoms[] = {
    {.input = DType::f16, .rows = 64, .depth = 16, .threads = 128, .since = 90, .until = 90},
    {.input = DType::bf16, .rows = 64, .depth = 16, .threads = 128, .since = 90, .until = 90},
    {.input = DType::f32, .rows = 64, .depth = 8, .threads = 128, .since = 90, .until = 90},
    {.input = DType::f16, .rows = 16, .depth = 16, .threads = 32, .since = 80},
    {.input = DType::bf16, .rows = 16, .depth = 16, .threads = 32, .since = 80},
    {.input = DType::f32, .rows = 16, .depth = 8, .threads = 32, .since = 80},
    {.input = DType::f64, .rows = 16, .depth = 4, .threads = 32, .since = 90},
    {.input = DType::f64, .rows = 8, .depth = 4, .threads = 32, .since = 80},
};

}  // namespace kiln::kir
