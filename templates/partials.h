#pragma once

#include "templates/team.h"
#include "templates/tiling.h"

namespace kiln::templates {

/// The states of reductions that are split among work-groups, in the workspace. They are merged in a fixed order, so
/// the result does not depend on which part finished first.
class Partials {
 public:
  /// `kept` chooses the row. If `coherent`, the kernel that writes the states also reads them.
  Partials(Memory& memory, std::span<const ir::Reduce> reductions, const std::vector<Axis>& kept, int64_t parts,
           bool parts_fastest, bool coherent);

  /// Writes one part's states, at the points of `rows` that meet `only`.
  void write(const Evaluator& rows, const States& states, const ir::Index& part,
             const std::vector<ir::Condition>& only) const;
  /// One part's states. A kernel that goes on to write that part says so.
  States read(const Evaluator& rows, const ir::Index& part, bool to_rewrite = false) const;
  /// Merges all parts. The members of the team share the work, and all get the result.
  States merge(const Evaluator& rows, Team team) const;

 private:
  ir::Index position(const ir::Index& part) const { return row_ * row_stride_ + part * part_stride_; }

  std::span<const ir::Reduce> reductions_;
  std::vector<std::vector<kir::Buffer>> buffers_;  ///< For each reduction and field.
  ir::Index row_;
  int64_t parts_;
  int64_t row_stride_ = 1;
  int64_t part_stride_ = 1;
};

}  // namespace kiln::templates
