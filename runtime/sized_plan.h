#pragma once

#include <cstddef>

#include "kiln/tensor.hpp"
#include "plan/plan.h"

namespace kiln::runtime {

/// A plan at the run-time sizes that the tensors of one launch give it. Its tensors are counted inputs first. It
/// allocates nothing unless it refuses, or is asked for a type.
class SizedPlan {
 public:
  /// Refuses a size that no tensor gives, one past its limit, and sizes that fail a requirement.
  SizedPlan(const Plan& plan, Tensors inputs, Tensors outputs);

  const SizeValues& sizes() const { return sizes_; }
  std::int64_t workspace_bytes() const { return plan_.sizing.in_workspace(plan_.workspace_bytes, sizes_); }
  const TensorInfo& typical(std::size_t tensor) const;
  TensorInfo info(std::size_t tensor) const;

  /// Refuses too few or too many tensors, and one whose type, shape, strides or alignment is not what the plan assumes.
  void check(Tensors inputs, Tensors outputs) const;

 private:
  bool fits(const TensorView& view, std::size_t tensor) const;
  /// Such as " at N = 8".
  std::string at_sizes() const;

  const Plan& plan_;
  SizeValues sizes_{};
};

}  // namespace kiln::runtime
