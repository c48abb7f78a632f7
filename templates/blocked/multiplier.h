#pragma once

#include <vector>

#include "templates/blocked/pairing.h"
#include "templates/blocked/tile.h"

namespace kiln::templates::blocked {

/// Where the operands of one step lie.
struct Operands {
  Region patch;
  Region panels;
  ir::Index first_panel;
};

/// Writes the innermost loops of a step, in which a block of sums stays in registers.
class BlockMultiplier {
 public:
  BlockMultiplier(Emitter& emitter, const Pairing& pairing, const Blocking& blocking, const TileBuffers& tile,
                  const Corner& corner, Operands operands);

  /// Row by row. `counters` gives the tile's block of columns, and its offsets along the outer axes.
  kir::Values sums(const ir::Substitution& counters, const ir::Index& first_row) const;

 private:
  /// Where each row of the block lies in the patch.
  using Rows = std::vector<ir::Index>;

  /// Loops over the depth axes from the `level`-th on, where the gates that the loops so far decide are open.
  kir::Values sum_over(std::size_t level, const Rows& rows, const ir::Substitution& counters,
                       const kir::Values& sums) const;
  kir::Values loop(std::size_t level, const Rows& rows, const ir::Substitution& counters,
                   const kir::Values& initial) const;
  /// The outer product of a few elements of the patch and one line of a panel.
  kir::Values add_terms(const Rows& rows, const ir::Substitution& counters, kir::Values sums) const;

  Emitter& emitter_;
  const Pairing& pairing_;
  const Blocking& blocking_;
  const TileBuffers& tile_;
  Operands operands_;
  /// The right operand's conditions that hold for all lanes or none, in terms of the offsets. Where one fails there is
  /// no term: the filter has no such tap, or the depth has ended.
  std::vector<ir::Condition> gates_;
};

}  // namespace kiln::templates::blocked
