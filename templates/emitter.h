#pragma once

#include <map>
#include <string>

#include "ir/builder.h"
#include "templates/template.h"

namespace kiln::templates {

/// A buffer, with what vector accesses need to know about it.
struct Region {
  kir::BufferId buffer = 0;
  ir::Interval span;   ///< The positions that may be read.
  int64_t offset = 0;  ///< The elements by which position 0 lies past an aligned address.
};

/// A builder for one kernel of a problem, which also knows where that problem's tensors are.
class Emitter : public kir::Builder {
 public:
  Emitter(const Problem& problem, const Memory& memory, Grid grid)
      : Builder(grid), problem_(problem), memory_(memory) {}

  const Problem& problem() const { return problem_; }
  const Target& target() const { return problem_.target; }

  /// A tensor of the program. It becomes a parameter at its first mention.
  Region tensor(ir::TensorId id);
  /// Any other buffer, whose `elements` is its size. A place in the workspace is one parameter, however often it comes.
  Region region(kir::Buffer buffer);

 private:
  const Problem& problem_;
  const Memory& memory_;
  std::map<ir::TensorId, Region> tensors_;
};

/// Where an element lies, relative to element 0.
ir::Index position(const TensorType& type, const std::vector<ir::Index>& subscripts);

/// The conditions for an element to exist, without those that the ranges of the subscripts prove.
std::vector<ir::Condition> bounds(const TensorType& type, const std::vector<ir::Index>& subscripts);

}  // namespace kiln::templates
