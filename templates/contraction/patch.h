#pragma once

#include <vector>

#include "templates/contraction/box_copy.h"
#include "templates/contraction/tile_space.h"

namespace kiln::templates::contraction {

/// How the left operand of one step lies in local memory: as the box of it that the step reads, in the order that it
/// has in global memory. Taps that overlap find their elements in the same places.
class Patch {
 public:
  explicit Patch(const TileSpace& space);

  /// For each dimension of the operand, the position within the box.
  const std::vector<ir::Variable>& positions() const { return positions_; }
  /// The operand's dimensions, in terms of `positions`.
  ir::Substitution coordinates(const Corner& corner) const;
  /// The place in local memory, in terms of `positions`.
  ir::Index place(const Corner& corner) const;

  /// The way to have the copy engine bring it, and the box's least positions.
  BoxCopy box_copy(Emitter& emitter) const;
  std::vector<ir::Index> box_corner(const Corner& corner) const;

  /// The element that belongs to some offsets of the tile lies at `first(corner) + distance(offsets)`. Distances add
  /// up.
  ir::Index first(const Corner& corner) const;
  ir::Index distance(const ir::Substitution& offsets) const;

  /// The row and the depth, within an atom, that a thread names in the `number`-th load of its share of the operand.
  kir::Place fetch_place(const ir::Index& thread, int number) const;

 private:
  /// The least position that the tile has along a dimension.
  ir::Index origin(const Dimension& dimension, const Corner& corner) const;
  /// How far past an aligned address the box starts, or the line at `positions`.
  ir::Index skew(const Corner& corner, bool of_line) const;
  ir::Index distance_along(const Dimension& dimension, const ir::Substitution& offsets) const;
  std::vector<std::vector<int64_t>> sample_fetches() const;
  int fetch_bytes() const;
  void choose_pitches();
  void choose_box();

  const TileSpace& space_;
  const Tiling& tiling_;
  const Operand& operand_;
  Fetch fetch_;
  std::vector<ir::Variable> positions_;
  std::vector<int64_t> pitches_;
  int64_t padding_ = 0;  ///< Of each line, if it comes as a box.
};

}  // namespace kiln::templates::contraction
