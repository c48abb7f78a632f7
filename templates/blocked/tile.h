#pragma once

#include <vector>

#include "templates/blocked/copy.h"

namespace kiln::templates::blocked {

/// For each axis, where a tile starts.
using Corner = std::vector<ir::Index>;

/// Where the points of a tile lie in its three buffers.
class TileBuffers {
 public:
  explicit TileBuffers(const Blocking& blocking);

  /// The position along an axis within the tile. Along the lane axis it is split into a block and a column.
  const ir::Variable& offset(AxisId axis) const { return offsets_[axis]; }
  const ir::Variable& block() const { return block_; }
  const ir::Variable& column() const { return column_; }
  /// The offsets of the point with this number, counting through some axes, and the inverse.
  ir::Substitution offsets(const Axes& axes, const ir::Index& number) const;
  ir::Index number(const Axes& axes) const;

  /// Moves `corner` to the tile with this number among those that cover some axes.
  Corner locate(Corner corner, const Axes& axes, const ir::Index& number) const;
  /// The axes in terms of the offsets.
  ir::Substitution axes(const Corner& corner) const;

  // In terms of the offsets.
  ir::Index place_in_patch() const;
  ir::Index place_in_panels() const;
  ir::Index place_of_sum(const ir::Index& row) const;
  int64_t padded_patch_elements() const { return pitches_.back(); }

  /// What one step reads of the left operand, with its padding.
  Copy patch(const Corner& corner) const;
  /// What it reads of the right one, for panels from `start` on.
  Copy panels(const Corner& corner, const ir::Index& start = 0) const;

 private:
  const Blocking& blocking_;
  const Gemm& gemm_;
  std::vector<ir::Variable> offsets_;
  ir::Variable block_;
  ir::Variable column_;
  std::vector<int64_t> pitches_;  ///< Of the patch's dimensions, and then its size.
};

}  // namespace kiln::templates::blocked
