#pragma once

#include <vector>

#include "templates/contraction/gemm.h"

namespace kiln::templates::blocked {

using contraction::AxisId;
using contraction::Dimension;
using contraction::Gemm;
using Axes = std::vector<AxisId>;

/// The longest column axis, which gets the vectors' lanes.
std::optional<AxisId> lane_axis_of(const Gemm& gemm);

/// How a CPU cuts a matrix product to fit its caches and registers.
///
/// A job computes one tile of the output, in steps along the depth. In each step it copies the box of the left operand
/// that the tile reads, the patch, and lays the right operand out in panels. Then a block of sums in registers,
/// `height` rows of `vectors` vectors, passes over the tile: each panel stays in the first cache while all rows use it.
struct Blocking {
  /// The knobs `rows`, `columns` and `depth` bound a tile. `splits` jobs share each sum. With `pack`, a kernel of its
  /// own lays out all the panels, once for all jobs.
  Blocking(const Gemm& product, const Target& target, const Knobs& knobs);

  const Gemm& gemm;
  DType type;  ///< Of the sums, and of both operands once they are copied.
  AxisId lane_axis;
  // Each of these lists has its slowest axis first.
  Axes outer;  ///< The batch axes and the other column axes, over which a job just loops.
  Axes rows;
  Axes depth;
  std::vector<int64_t> tiles;  ///< By axis.
  int lanes = 1;
  int vectors = 1;
  int height = 1;
  int64_t splits = 1;
  bool shares_panels = false;
  /// Whether the vectors lie along the output, so that a block's results can be written as soon as it has them.
  bool writes_blocks = false;

  int width() const { return lanes * vectors; }
  /// The points of some axes in one tile, and the tiles that cover them.
  int64_t size(const Axes& axes) const;
  int64_t count(const Axes& axes) const;
  /// The axes that choose a job's panels, and those that choose its tile.
  Axes panel_axes() const;
  Axes job_axes() const;
  int64_t jobs() const { return count(job_axes()) * splits; }
  int64_t steps_per_job() const { return ceil_div(count(depth), splits); }

  /// A batch axis that goes on in the output where the lanes end, and has little depth. It is the innermost loop, so
  /// that the output is written in order.
  std::optional<AxisId> narrow_groups() const;

  /// How far the patch reaches along each dimension of the left operand: in whole vectors, along the first.
  std::vector<int64_t> patch_shape() const;
  int64_t patch_elements() const;
  int64_t panel_elements() const { return size(panel_axes()) * size(depth); }
  /// Whether a job needs room for the sums of its whole tile, or else of one block.
  bool holds_tile() const { return !writes_blocks || steps_per_job() > 1; }
  int64_t sum_elements() const;
  /// Of the buffers that a job has to itself.
  int64_t job_bytes() const;

 private:
  void choose_block(const Target& target, int vector_width);
  void fill(Axes axes, int64_t points);
};

/// An estimate of the run time in cycles, good enough to rank schedules.
double estimate_cycles(const Blocking& blocking, const Target& target);

}  // namespace kiln::templates::blocked
