#pragma once

#include <vector>

#include "ir/builder.h"
#include "templates/contraction/tiling.h"

namespace kiln::templates::contraction {

/// For each axis, where a tile starts.
using Corner = std::vector<ir::Index>;

/// One batch of a tile and one open combination of its gates.
struct Slice {
  ir::Substitution offsets;  ///< Constants, for the batch axes and the gated ones.
  int64_t batch = 0;
};

/// The coordinates of a tiling: of tiles among all tiles, and of rows, columns, depth and slices within one.
class TileSpace {
 public:
  /// `output_type` decides how many neighbouring columns a thread should hold.
  TileSpace(const Tiling& tiling, DType output_type);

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

  /// Where a job's tile starts, at depth 0.
  Corner locate_job(kir::Builder& builder, const ir::Index& job) const;
  ir::Index split_of(const ir::Index& job) const { return job / (tiling_.jobs() / tiling_.splits); }
  /// How many jobs there are up to the last that reaches into the tensors.
  ir::Index jobs_inside(const Emitter& emitter) const;
  /// The same tile at one of the steps of the whole sum, or a little past the last one.
  Corner at_step(Corner corner, const ir::Index& step) const;
  /// The place of a tile of the right operand among all of them, which follows the order of the steps.
  ir::Index panel_number(const Corner& corner) const;
  int64_t panel_count() const;
  /// The axes in terms of the offsets.
  ir::Substitution axes(const Corner& corner) const;

 private:
  void list_slices();

  const Tiling& tiling_;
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
