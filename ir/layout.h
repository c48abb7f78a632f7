#pragma once

#include <vector>

#include "ir/index.h"

namespace kiln::ir {

/// Says which points of an index space a thread holds, and in which registers. A thread holds one vector, an item, for
/// each combination of the values of `registers`; the last of them varies fastest.
struct Layout {
  std::vector<Variable> registers;
  Variable lane{"lane", 1};
  /// Each index of the space in terms of `registers`, `lane`, and whatever numbers the thread, its work-group and the
  /// trips of the loops around it.
  Substitution coordinates;
  /// A point exists only where all of these hold. They are in the same terms as the coordinates.
  std::vector<Condition> bounds;
  /// Conditions on the indices of the space that hold at every point, and so need no test.
  std::vector<Condition> known;

  int lanes() const { return static_cast<int>(lane.extent()); }
  int items() const;
  /// The values of `registers` in an item.
  Substitution item(int number) const;
};

std::string to_string(const Layout& layout);

}  // namespace kiln::ir
