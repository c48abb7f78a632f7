#pragma once

#include <string_view>
#include <variant>
#include <vector>

#include "ir/group.h"
#include "ir/kernel.h"
#include "plan/schedule.h"
#include "plan/target.h"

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
  void add_tensor(ir::TensorId tensor, const TensorType& type);
  int64_t workspace_bytes() const { return workspace_bytes_; }

 private:
  std::vector<Argument> places_;
  int64_t workspace_bytes_ = 0;
};

using Steps = std::vector<std::variant<kir::Kernel, Clear>>;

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
};

}  // namespace kiln::templates
