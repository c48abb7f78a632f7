#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "templates/template.h"

namespace kiln::templates {

/// A group with run-time sizes, in a form that a template for constant sizes can compute.
///
/// The domain is cut into bricks of about its typical size, and the template is given one of them. The `Emitter`
/// repeats its kernels' grids for each brick, `Memory` repeats what it allocates, and the `Evaluator` masks whatever
/// lies past the end of a tensor. A dynamic reduction is left to a template that `loops_over_bricks`. For any other it
/// is cut as well: each brick leaves its own results in the workspace, and further groups combine them.
class Bricks {
 public:
  /// Nothing if the template cannot be given this group.
  static std::optional<Bricks> of(const Problem& problem, const Template& one);

  /// It refers to this object.
  Problem problem() const { return {program_, brick_, target_, allow_tf32_}; }
  /// The steps for all bricks, from those that `lower_one` gives for one.
  Steps lower(Memory& memory, const std::function<Steps()>& lower_one) const;

 private:
  struct Sequel {
    ir::Group group;
    Schedule request;
  };

  explicit Bricks(const Problem& problem);

  void flatten();
  bool split_scan(const ir::Expr& node);
  bool split_sum(const ir::Expr& node);
  /// Gives each variable of the domain that it cuts, in terms of a brick.
  ir::Substitution cut_domain(const std::vector<ir::Variable>& kept_whole);
  bool split_totals(const ir::Totals& totals, const ir::Substitution& in_brick);
  /// Makes each brick store its own part of a sum over `domain`, and gives the sum of those parts.
  ir::Expr store_part(const ir::Expr& part, std::vector<ir::Variable> domain, std::vector<ir::Store>& stores);

  ir::Program program_;
  std::size_t first_added_;  ///< Of its tensors.
  ir::Group brick_;
  Target target_;
  bool allow_tf32_;
  Cuts cuts_;
  std::vector<Sequel> sequels_;
};

/// Whether a variable of its domain, or of a reduction in it, is dynamic.
bool has_dynamic_variables(const ir::Group& group);

}  // namespace kiln::templates
