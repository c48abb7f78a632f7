#pragma once

#include <span>
#include <vector>

#include "templates/template.h"
#include "templates/tiling.h"

namespace kiln::templates {

/// One load or store of a group.
struct Touch {
  ir::TensorId tensor = 0;
  const ir::SizedType* type = nullptr;
  std::vector<ir::Index> subscripts;
  ir::Index position;
  bool is_store = false;
  double bytes = 0;  ///< How much of the tensor it reaches.

  /// Loads whose subscripts differ only by constants are one family, and share elements. How many it has, and how far
  /// apart they are along each dimension.
  int family = 1;
  std::vector<int64_t> spread;

  /// The average distance in elements between neighbours along an index; 0 if it does not use that index.
  double stride(const ir::Variable& variable) const;
  ir::Expr access() const { return ir::access(tensor, type->dtype, subscripts); }
};

/// How some expressions and stores use memory and indices: what a template needs to know to order and cut its axes.
class Survey {
 public:
  /// Looks only at the accesses that use no index but `variables`.
  Survey(const ir::Program& program, std::span<const ir::Variable> variables, std::vector<ir::Expr> values,
         std::span<const ir::Store> stores);

  const std::vector<Touch>& touches() const { return touches_; }  ///< Those that reach most come first.
  /// Those that reach enough memory to matter beside the largest.
  std::span<const Touch> large_touches() const;
  const Touch& largest_store() const;
  /// How much of their tensors they reach together.
  double bytes() const;
  /// How many loads have subscripts that are read from data. They are not among the touches.
  int gathers() const { return gathers_; }
  /// What the touches must test to stay inside their tensors.
  const std::vector<ir::Condition>& tests() const { return tests_; }

  /// Whether any value depends on a comparison of indices.
  bool has_guards() const { return has_guards_; }
  /// Roughly what the arithmetic at one point costs.
  double instructions() const { return instructions_; }

  /// The variables as axes, in the order in which `lead` lies in memory, and merged wherever possible.
  std::vector<Axis> axes(std::vector<ir::Variable> variables, const Touch& lead) const;
  /// The least step in an axis after which its quotients and remainders repeat their pattern, such as a stride.
  int64_t period(const Axis& axis) const;
  /// How long to make the pieces of a dynamic variable: its typical size, rounded up so that all pieces look alike.
  int64_t brick_length(const ir::Variable& variable) const;
  /// Whether an axis shares a subscript with another, as a filter's taps do with the image's.
  bool slides(const Axis& axis) const;
  bool slide_together(const Axis& one, const Axis& other) const;

 private:
  void find_families();
  bool can_merge(const Axis& outer, const ir::Variable& inner) const;

  std::vector<Touch> touches_;
  std::vector<ir::Condition> tests_;
  int gathers_ = 0;
  bool has_guards_ = false;
  double instructions_ = 0;
  std::vector<ir::Index> indices_;  ///< Every address, test and index value.
};

}  // namespace kiln::templates
