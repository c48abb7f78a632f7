#pragma once

#include <vector>

#include "ir/builder.h"
#include "ir/layout.h"
#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// For each axis, where a tile starts.
using Corner = std::vector<ir::Index>;

/// A tile of the output, or one split's share of its sums.
struct Job {
  ir::Index number;
  Corner corner;  ///< At depth 0.
};

/// One batch of a tile and one open combination of its gates.
struct Slice {
  ir::Substitution offsets;  ///< Constants, for the batch axes and the gated ones.
  int64_t batch = 0;
};

/// The coordinates of a tiling: of tiles among all tiles, and of rows, columns, depth and slices within one.
class TileSpace {
 public:
  /// `split` is the stores' variable for the number of the split.
  TileSpace(const Tiling& tiling, ir::Variable split);

  const Tiling& tiling() const { return tiling_; }
  const std::vector<Slice>& slices() const { return slices_; }
  /// The position along an axis within a tile.
  const ir::Variable& offset(AxisId axis) const { return offsets_[axis]; }
  bool is_sliced(AxisId axis) const;

  /// The offsets of a row, a column, a batch or a place in a slice's depth. Padding repeats the first ones.
  ir::Substitution offsets(Role role, const ir::Index& number) const;
  /// The inverse, in terms of the offsets.
  ir::Index number(Role role) const;

  // An atom deals out rows and columns to its threads in a fixed way, but which of the tile's they are is free. They
  // are chosen so that each thread's results lie side by side in the output.
  ir::Index row_at(const ir::Index& place) const;
  ir::Index column_at(const ir::Index& place) const;
  /// Where an element of the right operand lies in its panel, in terms of the offsets.
  ir::Index place_in_panel(const ir::Index& slice) const;
  ir::Index place_in_panel(const ir::Index& slice, const ir::Index& column, const ir::Index& depth) const;

  Job locate_job(kir::Builder& builder, const ir::Index& number) const;
  /// How many jobs there are up to the last that reaches into the tensors.
  ir::Index jobs_inside(const Emitter& emitter) const;
  /// Where one of a job's steps starts, which may be a little past the end of the sum.
  Corner at_step(const Job& job, const ir::Index& step) const;
  /// The place of a tile of the right operand among all of them, which follows the order of the steps.
  ir::Index panel_number(const Corner& corner) const;
  int64_t panel_count() const;
  /// The axes in terms of the offsets.
  ir::Substitution axes(const Corner& corner) const;
  /// The points of the stores' domain at some offsets of a job's tile, which exist where `in_tile` holds.
  ir::Layout results(const Job& job, const ir::Substitution& offsets, std::vector<ir::Condition> in_tile) const;

 private:
  void list_slices();
  ir::Index split_of(const Job& job) const { return job.number / (tiling_.jobs() / tiling_.splits); }

  const Tiling& tiling_;
  ir::Variable split_;
  std::vector<ir::Variable> offsets_;
  std::vector<AxisId> orders_[4];
  std::vector<AxisId> step_axes_;  ///< The depth axes with several tiles, the fastest first.
  std::vector<Slice> slices_;
  bool pairs_rows_;
  int64_t column_run_;
};

/// A variable for `index`, which is computed here and once, so that what is built on it stays small and readable.
ir::Index define(kir::Builder& builder, const std::string& name, const ir::Index& index);

ir::Substitution operator+(ir::Substitution a, const ir::Substitution& b);

}  // namespace kiln::templates::contraction
