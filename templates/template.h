#pragma once

#include <functional>
#include <map>
#include <string_view>
#include <vector>

#include "ir/group.h"
#include "ir/kernel.h"
#include "kiln/schedule.hpp"
#include "plan/target.h"
#include "templates/cut.h"

namespace kiln::templates {

/// One group to be turned into kernels.
struct Problem {
  const ir::Program& program;
  const ir::Group& group;
  const Target& target;
  bool allow_tf32 = false;
};

/// Says where tensors lie, and hands out workspace.
class Memory {
 public:
  explicit Memory(const ir::FusedProgram& fused);

  Argument locate(ir::TensorId tensor) const { return places_[tensor]; }
  /// Room for the partial results or the repacked operands of a template.
  WorkspaceArgument allocate(int64_t bytes);
  /// Room for a tensor that a template adds to its own copy of the program.
  void add_tensor(ir::TensorId tensor, const ir::SizedType& type);
  int64_t workspace_bytes() const { return workspace_bytes_; }
  /// By offset, the bytes that run-time sizes add to a part of the workspace.
  const std::map<int64_t, ir::Index>& growths() const { return growths_; }

  /// The kernels that `action` writes run for each of these bricks, and each brick has its own copy of what it
  /// allocates.
  void with_bricks(Cuts cuts, const std::function<void()>& action);
  /// If `value` is the same in all bricks, the kernels that `action` writes run only once, and all share what it
  /// allocates.
  void share_among_bricks(const ir::Expr& value, const std::function<void()>& action);
  const Cuts& cuts() const { return cuts_; }
  /// How far apart the bricks' copies of a buffer lie, in bytes; 0 if there is only one.
  int64_t brick_pitch(const Argument& argument) const;

 private:
  std::vector<Argument> places_;
  int64_t workspace_bytes_ = 0;
  std::map<int64_t, ir::Index> growths_;
  std::map<int64_t, int64_t> brick_pitches_;  ///< By offset.
  Cuts cuts_;
};

/// Kernels, in the order of their launches.
using Steps = std::vector<kir::Kernel>;

/// A way to run groups of some structure.
struct Template {
  std::string_view name;
  bool (*matches)(const Problem&);
  /// Complete settings that keep the knobs in `fixed`, the likely best first. Empty if none can. Knobs in `fixed` that
  /// the template lacks are passed over.
  std::vector<Knobs> (*candidates)(const Problem&, const Knobs& fixed);
  Steps (*lower)(const Problem&, const Knobs&, Memory&);
  /// Of a template that does less work than a group spells out: the most points at which it computes anything.
  double (*most_points)(const ir::Group&) = nullptr;
  bool makes_totals = false;  ///< Whether its steps compute the group's totals too.
  /// Whether it takes reductions over dynamic variables. See `Bricks`.
  bool loops_over_bricks = false;
};

}  // namespace kiln::templates
